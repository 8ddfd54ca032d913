package dump

import (
	"encoding/hex"
	"strconv"

	"zabd/internal/moment"
)

// line builds one line of output, as text or as a JSON object, in reused
// memory. Each column or field is followed by exactly one value.
type line struct {
	json       bool
	dataFormat DataFormat
	out        []byte
	// fresh says that no separator is due.
	fresh bool

	// Neighbours in a log mostly share their time.
	lastTimeMs int64
	lastTime   string
}

func (l *line) begin() {
	l.out, l.fresh = l.out[:0], true
	l.either("", "{")
}

func (l *line) end() []byte {
	l.either("\n", "}\n")
	return l.out
}

func (l *line) either(text, json string) {
	if l.json {
		text = json
	}
	l.out = append(l.out, text...)
}

// column starts a value that text tells by its place.
func (l *line) column(key string) *line {
	if !l.fresh {
		l.either(" ", ",")
	}
	l.fresh = false
	if l.json {
		l.out = append(append(append(l.out, '"'), key...), '"', ':')
	}
	return l
}

// field starts a value that text shows as key=value.
func (l *line) field(key string) *line {
	if l.column(key); !l.json {
		l.out = append(append(l.out, key...), '=')
	}
	return l
}

func (l *line) flag(key string) { l.column(key).either(key, "true") }

// list nests count items, whose columns and fields come from item.
func (l *line) list(key string, count int, item func(i int)) {
	if l.json {
		l.column(key).either("", "[")
	}
	for i := range count {
		if i > 0 {
			l.either("", ",")
		}
		l.either(" { ", "{")
		l.fresh = true
		item(i)
		l.either(" }", "}")
	}
	l.either("", "]")
}

// word is for the program's own text, which needs no escaping.
func (l *line) word(text string) {
	l.either("", `"`)
	l.out = append(l.out, text...)
	l.either("", `"`)
}

func (l *line) number(value int64) { l.out = strconv.AppendInt(l.out, value, 10) }

// hex is a string in JSON, whose readers tend to round numbers of 64 bits.
func (l *line) hex(value int64) {
	l.either("0x", `"0x`)
	l.out = strconv.AppendUint(l.out, uint64(value), 16)
	l.either("", `"`)
}

func (l *line) time(ms int64) {
	if ms != l.lastTimeMs || l.lastTime == "" {
		l.lastTimeMs, l.lastTime = ms, moment.FormatTime(ms)
	}
	l.word(l.lastTime)
}

func (l *line) text(value []byte) {
	if l.json {
		l.out = appendJSONString(l.out, value)
	} else {
		l.out = appendQuoted(l.out, value)
	}
}

func (l *line) path(path []byte) {
	if l.json {
		l.text(path)
	} else {
		l.out = appendPath(l.out, path)
	}
}

func (l *line) data(data []byte) {
	switch {
	case l.dataFormat == NoData:
	case data == nil:
		l.field("data").either("null", "null")
	case l.dataFormat == HexData:
		l.field("data").either("", `"`)
		l.out = hex.AppendEncode(l.out, data)
		l.either("", `"`)
	default:
		l.field("data").text(data)
	}
}
