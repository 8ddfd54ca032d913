package shell

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestParseServers(t *testing.T) {
	for connect, want := range map[string]string{
		"a":                   "[a:2181] ",
		"a:1, [::1],[::1]:2/": "[a:1 [::1]:2181 [::1]:2] ",
		"a:1,b:2/app/x/":      "[a:1 b:2] /app/x",
	} {
		addresses, chroot, err := ParseServers(connect)
		if got := fmt.Sprint(addresses, " ", chroot); got != want || err != nil {
			t.Errorf("%q gave %q, %v", connect, got, err)
		}
	}
	for _, connect := range []string{"", "a,", "a:b", "::1", "a:70000", "zk://a:1"} {
		if addresses, _, err := ParseServers(connect); err == nil {
			t.Errorf("%q gave %q", connect, addresses)
		}
	}
}

func TestTextCannotDriveATerminal(t *testing.T) {
	const text = "é\\\"\x1b[2J\u009b\u202e\xff\r\tb\n"
	if got, want := Escape(text), `é\"\x1b[2J\u009b\u202e\xff\r\tb\n`; got != want {
		t.Errorf("as a line: %s, want %s", got, want)
	}
	if got, want := ForTerminal([]byte(text)), `é\"\x1b[2J\u009b\u202e\xff\r`+"\tb\n"; got != want {
		t.Errorf("as data: %q, want %q", got, want)
	}
	if got := ForTerminal([]byte("hello")); got != "hello\n" {
		t.Errorf("the last line is %q", got)
	}
}

func TestACLText(t *testing.T) {
	entries := []string{"digest:ann:aGFzaA==:cdrwa", "ip:::1/128:r", "auth::da"}
	acl, err := parseACL(entries)
	if err != nil || fmt.Sprint(acl) != "[{31 digest ann:aGFzaA==} {1 ip ::1/128} {24 auth }]" {
		t.Fatal(acl, err)
	}
	for i, entry := range acl {
		if formatACL(entry) != entries[i] {
			t.Errorf("%s came back as %s", entries[i], formatACL(entry))
		}
	}
	for _, entry := range []string{"", "world:anyone", "world:anyone:rxw"} {
		if _, err := parseACL([]string{entry}); err == nil {
			t.Errorf("%q was accepted", entry)
		}
	}
}

func TestParentsSortJustBeforeTheirChildren(t *testing.T) {
	paths := []string{"/a-b", "/a/z", "/", "/a", "/a/b/c", "/a/b"}
	slices.SortFunc(paths, comparePaths)
	if got := strings.Join(paths, " "); got != "/ /a /a/b /a/b/c /a/z /a-b" {
		t.Error(got)
	}
}

func TestOpenSaysWhatEachServerDid(t *testing.T) {
	var listeners [3]net.Listener
	var addresses []string
	for i := range listeners {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		listeners[i], addresses = listener, append(addresses, listener.Addr().String())
	}
	listeners[0].Close()
	go func() {
		if conn, err := listeners[1].Accept(); err == nil {
			conn.Close()
		}
	}()
	_, err := Open(t.Context(), Options{Servers: strings.Join(addresses, ","), Timeout: time.Second})
	for i, want := range []string{"connect: connection refused", "it closed the connection", "no answer within 1s"} {
		if want = addresses[i] + ": " + want; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
