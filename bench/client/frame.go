package client

import (
	"bytes"
	"fmt"

	"zabd/netio/wire"
)

// Frame is a reply or a watch event, with its body still encoded.
type Frame struct {
	Xid  int32
	Code wire.Code
	Zxid int64
	Body []byte // valid until the next read on its connection
}

// IsEvent tells a watch event from a reply.
func (f Frame) IsEvent() bool { return f.Xid == wire.XidEvent }

// Event is what a watch saw.
type Event struct {
	Type wire.EventType
	Path string
	Zxid int64 // -1 from ZooKeeper before 3.9
}

// Event decodes a frame for which IsEvent holds.
func (f Frame) Event() Event {
	d := wire.NewDecoder(f.Body)
	kind := wire.EventType(d.Int32())
	d.Int32() // The connection's state, which is always "connected".
	return Event{Type: kind, Path: d.Text(), Zxid: f.Zxid}
}

// Identity is one entry of a whoAmI reply.
type Identity struct{ Scheme, User string }

// Reply is a decoded reply, or one item of a multi's. It owns its memory. The
// fields that its opcode does not return are zero.
type Reply struct {
	Op         wire.Op // wire.OpError for each item of a failed multi
	Code       wire.Code
	Zxid       int64
	Path       string // of a create or a sync
	Data       []byte // nil for null; also a SASL token or a configuration
	Stat       wire.Stat
	Children   []string // also the paths of getEphemerals
	ACL        []wire.ACL
	Count      int32 // of getAllChildrenNumber
	Identities []Identity
	Items      []Reply
}

// Err is the reply's code as an error, or that of the first failed item of a
// multi, whose own code is OK even when it failed. It is nil on success.
func (r *Reply) Err() error {
	if r.Code != wire.OK {
		return r.Code
	}
	for i := range r.Items {
		if code := r.Items[i].Code; code != wire.OK {
			return code
		}
	}
	return nil
}

// Reply decodes a frame as the reply to op. It fails only if the body is
// malformed: the server's verdict is in Code and Err.
func (f Frame) Reply(op wire.Op) (Reply, error) {
	r := Reply{Op: op, Code: f.Code, Zxid: f.Zxid}
	if f.Code != wire.OK {
		return r, nil
	}
	d := wire.NewDecoder(f.Body)
	if op == wire.OpMulti || op == wire.OpMultiRead {
		for h := d.MultiHeader(); !h.Done && !d.Failed(); h = d.MultiHeader() {
			item := Reply{Op: h.Op, Code: h.Code}
			item.decode(&d)
			r.Items = append(r.Items, item)
		}
	} else {
		r.decode(&d)
	}
	if d.Failed() || len(d.Rest()) > 0 {
		return r, fmt.Errorf("malformed %v reply of %d bytes", op, len(f.Body))
	}
	return r, nil
}

func (r *Reply) decode(d *wire.Decoder) {
	switch r.Op {
	case wire.OpCreate, wire.OpSync:
		r.Path = d.Text()
	case wire.OpCreate2, wire.OpCreateContainer, wire.OpCreateTTL:
		r.Path, r.Stat = d.Text(), d.Stat()
	case wire.OpExists, wire.OpSetData, wire.OpSetACL:
		r.Stat = d.Stat()
	case wire.OpGetData, wire.OpReconfig:
		r.Data, r.Stat = bytes.Clone(d.Buffer()), d.Stat()
	case wire.OpSASL:
		r.Data = bytes.Clone(d.Buffer())
	case wire.OpGetACL:
		r.ACL, r.Stat = d.ACLs(), d.Stat()
	case wire.OpGetChildren, wire.OpGetEphemerals:
		r.Children = d.Texts()
	case wire.OpGetChildren2:
		r.Children, r.Stat = d.Texts(), d.Stat()
	case wire.OpGetAllChildrenNumber:
		r.Count = d.Int32()
	case wire.OpAddWatch, wire.OpError:
		r.Code = wire.Code(d.Int32())
	case wire.OpWhoAmI:
		for range d.Count(8) {
			r.Identities = append(r.Identities, Identity{Scheme: d.Text(), User: d.Text()})
		}
	}
}
