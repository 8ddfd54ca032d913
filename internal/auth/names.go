package auth

import (
	"encoding/asn1"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Identities are compared as text with ACLs that a Java server may have stored,
// so they are spelt as Java spells them.

// javaAddress writes out every group of an IPv6 address.
func javaAddress(address netip.Addr) string {
	if address = address.Unmap(); !address.Is6() {
		return address.String()
	}
	var groups []string
	for pair := range slices.Chunk(address.AsSlice(), 2) {
		groups = append(groups, fmt.Sprintf("%x", int(pair[0])<<8|int(pair[1])))
	}
	return strings.Join(groups, ":")
}

// keywords are the attribute names of RFC 2253. Go's own list differs.
var keywords = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.25": "DC", "0.9.2342.19200300.100.1.1": "UID",
}

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// encoding/asn1 knows a SET by the end of its type's name.
type attributeSET []attribute

// subjectName gives the RFC 2253 form of an encoded X.500 name.
func subjectName(encoded []byte) (name string, ok bool) {
	var sets []attributeSET
	if _, err := asn1.Unmarshal(encoded, &sets); err != nil {
		return "", false
	}
	var parts []string
	for _, set := range slices.Backward(sets) {
		var attributes []string
		for _, a := range set {
			attributes = append(attributes, a.String())
		}
		parts = append(parts, strings.Join(attributes, "+"))
	}
	return strings.Join(parts, ","), true
}

func (a attribute) String() string {
	keyword, known := keywords[a.Type.String()]
	if !known {
		keyword = a.Type.String()
	}
	var text string
	if _, err := asn1.Unmarshal(a.Value.FullBytes, &text); err != nil || !known {
		return keyword + "=#" + hex.EncodeToString(a.Value.FullBytes)
	}
	start, end := len(text)-len(strings.TrimLeft(text, " \r")), len(strings.TrimRight(text, " \r"))
	var escaped strings.Builder
	for i, r := range text {
		switch {
		case r == 0:
			escaped.WriteString(`\00`)
		case i < start || i >= end || strings.ContainsRune(`,=+<>#;"\`, r):
			escaped.WriteString(`\` + string(r))
		default:
			escaped.WriteRune(r)
		}
	}
	return keyword + "=" + escaped.String()
}
