package auth

import (
	"crypto/md5"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/charmap"

	"zabd/netio/wire"
)

// ZooKeeper's fixed parameters for DIGEST-MD5 (RFC 2831).
const (
	realm     = "zk-sasl-md5"
	digestURI = "zookeeper/" + realm
	// responseBytesMax is the RFC's limit.
	responseBytesMax = 4096
)

// An exchange is the one DIGEST-MD5 attempt that a connection has.
type exchange struct {
	nonce string
	over  bool
}

// SASL serves a sasl request. The reply's body is the token as a buffer, null
// if nil, whatever the code. Any code but OK is followed by a close.
func (c *Conn) SASL(body []byte) (token []byte, code wire.Code) {
	a := c.authority
	if a.passwords == nil {
		return nil, wire.OK
	}
	d := wire.NewDecoder(body)
	response := d.Buffer()
	if c.sasl.nonce == "" && !d.Failed() {
		return c.sasl.challenge(), wire.OK
	}
	user, proof, ok := c.sasl.verify(response, a.passwords)
	switch {
	case ok && c.add("sasl", user, slices.Contains(a.rules.SuperSASL, user)):
		return proof, wire.OK
	case slices.Contains(a.rules.RequiredSchemes, "sasl"):
		return nil, wire.SessionClosedRequireAuth
	case a.rules.AllowFailedSASL:
		return nil, wire.OK
	default:
		return nil, wire.AuthFailed
	}
}

func (e *exchange) challenge() []byte {
	var random [30]byte
	rand.Read(random[:])
	e.nonce = base64.StdEncoding.EncodeToString(random[:])
	return fmt.Appendf(nil, `realm="%s",nonce="%s",charset=utf-8,algorithm=md5-sess`, realm, e.nonce)
}

// verify checks the client's proof of its password, and gives the server's.
func (e *exchange) verify(response []byte, passwords map[string]string) (user string, proof []byte, ok bool) {
	if e.over || e.nonce == "" || len(response) > responseBytesMax {
		return "", nil, false
	}
	e.over = true
	said := parseDirectives(string(response))
	qop, qopGiven := said["qop"]
	user = said["username"]
	password, known := passwords[user]
	if !known || said["nonce"] != e.nonce || said["nc"] != "00000001" || said["cnonce"] == "" ||
		qopGiven && qop != "auth" || !strings.EqualFold(said["digest-uri"], digestURI) {
		return "", nil, false
	}
	// The RFC hashes as Latin-1 what fits into it. Not every client does.
	for _, secret := range []string{latin1(user) + ":" + realm + ":" + latin1(password), user + ":" + realm + ":" + password} {
		if subtle.ConstantTimeCompare([]byte(said.sign(secret, "AUTHENTICATE")), []byte(said["response"])) == 1 {
			return user, []byte("rspauth=" + said.sign(secret, "")), true
		}
	}
	return "", nil, false
}

func latin1(text string) string {
	if encoded, err := charmap.ISO8859_1.NewEncoder().String(text); err == nil {
		return encoded
	}
	return text
}

type directives map[string]string

var (
	directivePattern = regexp.MustCompile(`(?s)^[\s,]*([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,"]*))\s*(?:,[\s,]*|$)`)
	escapePattern    = regexp.MustCompile(`(?s)\\(.)`)
)

// parseDirectives reads name=value pairs. It gives nil if the text is malformed
// or has a name twice.
func parseDirectives(text string) directives {
	said := directives{}
	for text != "" {
		match := directivePattern.FindStringSubmatch(text)
		if match == nil {
			return nil
		}
		name := strings.ToLower(match[1])
		if _, repeated := said[name]; repeated {
			return nil
		}
		said[name] = escapePattern.ReplaceAllString(match[2], "$1") + match[3]
		text = text[len(match[0]):]
	}
	return said
}

// sign computes the RFC's response-value from user:realm:password.
func (d directives) sign(secret, method string) string {
	key := md5.Sum([]byte(secret))
	a1 := string(key[:]) + ":" + d["nonce"] + ":" + d["cnonce"]
	if actAs, ok := d["authzid"]; ok {
		a1 += ":" + actAs
	}
	return hexMD5(strings.Join([]string{hexMD5(a1), d["nonce"], d["nc"], d["cnonce"], "auth", hexMD5(method + ":" + d["digest-uri"])}, ":"))
}

func hexMD5(text string) string {
	sum := md5.Sum([]byte(text))
	return hex.EncodeToString(sum[:])
}
