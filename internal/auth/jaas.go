package auth

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"zabd/internal/config"
)

// readUsers gives the passwords in one section of a JAAS file, by user, or nil
// if the file has no such section. The grammar is:
//
//	file    = { NAME "{" { module } "}" ";" }
//	module  = CLASS FLAG { NAME "=" VALUE } ";"
//
// No message quotes the file, since any word of it may be a password.
func readUsers(file, section string) (map[string]string, error) {
	text, err := config.ReadText(file)
	if err != nil {
		return nil, err
	}
	p := jaasParser{rest: string(text), line: 1}
	p.advance()
	var passwords map[string]string
	for p.err == nil && p.token != "" {
		name := p.word("the name of a section")
		users := p.section(name == section)
		if name == section {
			passwords = users
		}
	}
	if p.err != nil {
		return nil, fmt.Errorf("%s: %w", file, p.err)
	}
	return passwords, nil
}

// A jaasParser stops at its first error.
type jaasParser struct {
	// token is the next one, and empty at the end.
	token, rest string
	line        int
	err         error
}

var (
	jaasSpace  = regexp.MustCompile(`^(?:\s+|//[^\n]*|/\*(?s:.*?)\*/)*`)
	jaasToken  = regexp.MustCompile(`^(?:"(?:[^"\\\n]|\\.)*"|[\pL\pN$_*.@-]+|[{};=])`)
	jaasEscape = regexp.MustCompile(`\\(?:[0-3]?[0-7]{1,2}|.)`)
)

func (p *jaasParser) advance() {
	space := jaasSpace.FindString(p.rest)
	p.line += strings.Count(space, "\n")
	p.rest = p.rest[len(space):]
	p.token = jaasToken.FindString(p.rest)
	p.rest = p.rest[len(p.token):]
	if p.token == "" && p.rest != "" {
		p.fail("unexpected character; put each value in double quotes, on one line")
	}
}

func (p *jaasParser) fail(message string) {
	if p.err == nil {
		p.err = fmt.Errorf("line %d: %s", p.line, message)
	}
}

func (p *jaasParser) until(token string) bool { return p.err == nil && p.token != token }

func (p *jaasParser) expect(token string) {
	if p.token != token {
		p.fail(fmt.Sprintf("expected %q", token))
	}
	p.advance()
}

func (p *jaasParser) word(what string) string {
	token := p.token
	if strings.Contains("{};=", token) {
		p.fail("expected " + what)
	}
	p.advance()
	if !strings.HasPrefix(token, `"`) {
		return token
	}
	return jaasEscape.ReplaceAllStringFunc(token[1:len(token)-1], unescape)
}

// unescape follows Java's StreamTokenizer.
func unescape(escape string) string {
	if code, err := strconv.ParseUint(escape[1:], 8, 8); err == nil {
		return string(rune(code))
	}
	if i := strings.Index("abfnrtv", escape[1:]); i >= 0 {
		return "\a\b\f\n\r\t\v"[i : i+1]
	}
	return escape[1:]
}

// section checks the syntax of any section, and the meaning of the wanted one.
func (p *jaasParser) section(wanted bool) map[string]string {
	passwords := map[string]string{}
	p.expect("{")
	for p.until("}") {
		if wanted && strings.Contains(p.token, "Krb5LoginModule") {
			p.fail("zabd has no Kerberos; use org.apache.zookeeper.server.auth.DigestLoginModule")
		}
		p.word(`a login module or "}"`)
		if !slices.Contains([]string{"required", "requisite", "sufficient", "optional"}, strings.ToLower(p.token)) {
			p.fail(`expected "required" after the login module`)
		}
		p.advance()
		for p.until(";") {
			option := p.word(`an option or ";"`)
			p.expect("=")
			user, isUser := strings.CutPrefix(option, "user_")
			if wanted && isUser && strings.Contains(p.token, "${") {
				p.fail("zabd does not expand ${...}; write the password itself")
			}
			if value := p.word("a value"); isUser {
				passwords[user] = value
			}
		}
		p.expect(";")
	}
	p.expect("}")
	p.expect(";")
	return passwords
}
