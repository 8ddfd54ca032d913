package netio

import (
	"io"
	"net"
	"testing"
	"time"
)

func TestPollActivity_NeedsInputOrReading(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer listener.Close()
	peer, err := net.Dial("tcp", listener.Addr().String())
	check(err)
	defer peer.Close()
	conn, err := listener.Accept()
	check(err)
	w := NewWriter(conn, func(int64) {})
	defer w.Reset()
	send := func(byteCount int) {
		if w.Enqueue(&Buffer{Bytes: make([]byte, byteCount)}) {
			w.Flush()
		}
	}
	waitForActivity := func(cause string) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); !w.PollActivity(); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("%s did not count as activity", cause)
			}
		}
	}

	if send(1000); w.PollActivity() {
		t.Error("output that the peer's kernel took counts as activity")
	}
	_, err = io.CopyN(io.Discard, peer, 1000)
	check(err)
	for w.PollActivity(); w.polled.hasBacklog; w.PollActivity() {
		time.Sleep(time.Millisecond) // The acknowledgement may be delayed.
	}
	_, err = peer.Write([]byte("ping"))
	check(err)
	waitForActivity("unread input")
	if w.PollActivity() {
		t.Error("the same input counts twice")
	}
	send(32 << 20)
	w.PollActivity()
	_, err = io.CopyN(io.Discard, peer, 16<<20)
	check(err)
	waitForActivity("reading a backlog")
}
