package dump

import (
	"encoding/hex"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// isPlain reports whether value is printable ASCII that no quoting would change.
func isPlain(value []byte, lowest byte) bool {
	for _, b := range value {
		if b < lowest || b > '~' || b == '"' || b == '\\' {
			return false
		}
	}
	return true
}

// appendPath leaves a path bare only where it reads as one word, and as a path.
func appendPath(out, path []byte) []byte {
	if len(path) > 0 && path[0] == '/' && isPlain(path, '!') {
		return append(out, path...)
	}
	return appendQuoted(out, path)
}

// appendQuoted writes a Go string literal, from which the bytes can be had back.
func appendQuoted(out, value []byte) []byte {
	if isPlain(value, ' ') {
		return append(append(append(out, '"'), value...), '"')
	}
	return strconv.AppendQuote(out, string(value))
}

// appendJSONString escapes all that is not printable. That is more than
// encoding/json does, which lets C1 controls and direction overrides through.
// A byte that is not UTF-8 becomes U+FFFD.
func appendJSONString(out, value []byte) []byte {
	if isPlain(value, ' ') {
		return appendQuoted(out, value)
	}
	out = append(out, '"')
	var units [2]uint16
	for _, r := range string(value) {
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', byte(r))
		case strconv.IsPrint(r):
			out = utf8.AppendRune(out, r)
		default:
			for _, unit := range utf16.AppendRune(units[:0], r) {
				out = hex.AppendEncode(append(out, `\u`...), []byte{byte(unit >> 8), byte(unit)})
			}
		}
	}
	return append(out, '"')
}
