package fsm

import (
	"bytes"
	"unicode/utf8"
)

// splitPath cuts a path at its last slash, and reports whether it has one.
func splitPath(path []byte) (dir, name []byte, ok bool) {
	slash := bytes.LastIndexByte(path, '/')
	if slash < 0 {
		return nil, path, false
	}
	return path[:slash], path[slash+1:], true
}

// cutName splits "/name/rest" into "name" and "/rest".
func cutName(path []byte) (name, rest []byte) {
	if slash := bytes.IndexByte(path[1:], '/'); slash >= 0 {
		return path[1 : slash+1], path[slash+1:]
	}
	return path[1:], nil
}

func pathDepth(path []byte) int { return bytes.Count(path, []byte{'/'}) }

func hasNUL(path []byte) bool { return bytes.IndexByte(path, 0) >= 0 }

// validPath reports whether a znode may have the path.
func validPath(path []byte) bool {
	if len(path) == 0 || path[0] != '/' {
		return false
	}
	if len(path) == 1 {
		return true
	}
	for len(path) > 0 {
		var name []byte
		if name, path = cutName(path); !validName(name) {
			return false
		}
	}
	return true
}

// validName reports whether one name, which has no slash, may be part of a path.
func validName(name []byte) bool {
	if len(name) == 0 || string(name) == "." || string(name) == ".." {
		return false
	}
	for i := 0; i < len(name); {
		if name[i] >= ' ' && name[i] < 0x7f {
			i++
			continue
		}
		// ZooKeeper tests UTF-16 units, so all that needs a surrogate pair
		// fails. Invalid UTF-8 decodes as U+FFFD.
		r, size := utf8.DecodeRune(name[i:])
		if r <= 0x9f || r >= 0xd800 && r <= 0xf8ff || r >= 0xfff0 {
			return false
		}
		i += size
	}
	return true
}

// tooDeep applies PathDepthMax.
func (s *State) tooDeep(path []byte) bool {
	if len(path) <= s.options.PathDepthMax || pathDepth(path) <= s.options.PathDepthMax {
		return false
	}
	s.refusals.PathDepth++
	return true
}
