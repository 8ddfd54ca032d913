package shell

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-zookeeper/zk"

	"zabd/internal/config"
)

// Escape makes text safe as part of one line on a terminal.
func Escape(text string) string { return escape(text, "") }

// ForTerminal makes a node's data safe to show. It keeps lines and tabs, and
// ends the last line.
func ForTerminal(data []byte) string {
	if len(data) == 0 {
		return ""
	}
	return strings.TrimSuffix(escape(string(data), "\n\t"), "\n") + "\n"
}

func escape(text, keep string) string {
	var safe strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		character := text[:size]
		if !utf8.ValidString(character) || !strconv.IsPrint(r) && !strings.ContainsRune(keep, r) {
			character = strings.Trim(strconv.Quote(character), `"`)
		}
		safe.WriteString(character)
		text = text[size:]
	}
	return safe.String()
}

// ReadData reads what is to become a node's data.
func ReadData(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, config.RequestBytesCap+1))
	if len(data) > config.RequestBytesCap {
		return nil, fmt.Errorf("the data is over %d MiB, which is more than any node can hold", config.RequestBytesCap>>20)
	}
	return data, err
}

// permissionLetters is in the order of the permission bits.
const permissionLetters = "rwcda"

// parseACL reads scheme:id:permissions entries, as zkCli.sh writes them. None
// means that anyone may do anything.
func parseACL(entries []string) ([]zk.ACL, error) {
	if len(entries) == 0 {
		return zk.WorldACL(zk.PermAll), nil
	}
	var acl []zk.ACL
	for _, entry := range entries {
		first, last := strings.IndexByte(entry, ':'), strings.LastIndexByte(entry, ':')
		if first == last || strings.Trim(entry[last+1:], permissionLetters) != "" {
			return nil, fmt.Errorf("%q is not an ACL entry; write scheme:id:permissions, such as world:anyone:r or auth::cdrwa", entry)
		}
		var permissions int32
		for _, letter := range entry[last+1:] {
			permissions |= 1 << strings.IndexRune(permissionLetters, letter)
		}
		acl = append(acl, zk.ACL{Scheme: entry[:first], ID: entry[first+1 : last], Perms: permissions})
	}
	return acl, nil
}

func formatACL(entry zk.ACL) string {
	text := entry.Scheme + ":" + entry.ID + ":"
	for _, letter := range "cdrwa" {
		if entry.Perms&(1<<strings.IndexRune(permissionLetters, letter)) != 0 {
			text += string(letter)
		}
	}
	return text
}
