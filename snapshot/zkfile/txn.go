package zkfile

import (
	"errors"
	"fmt"

	"zabd/netio/wire"
	"zabd/wal/batch"
)

// Txn is one record of a transaction log.
type Txn struct {
	Zxid    batch.Zxid
	TimeMs  int64
	Session int64
	Op      wire.Op
	// TimeoutMs belongs to createSession.
	TimeoutMs int32
	// Code is why the request failed. A failed request has no changes.
	Code wire.Code
	// Changes of a closeSession are the deletes that it lists, if any.
	Changes []Change
}

// Change is what a transaction does to one node.
type Change struct {
	Op         wire.Op
	Path, Data []byte
	ACL        []wire.ACL
	// Version is the new version, or aversion. In a create it is the parent's
	// new count of creates, or -1 for one more than before.
	Version int32
	Owner   Owner
}

// txnHeaderBytes covers session, cxid, zxid, time and type.
const txnHeaderBytes = 32

var errMalformed = errors.New("the transaction is malformed")

// decode ignores the tree digest that may follow the body.
func (t *Txn) decode(payload []byte) error {
	d := wire.NewDecoder(payload)
	*t = Txn{Session: d.Int64(), Changes: t.Changes[:0]}
	d.Int32() // The client's xid.
	t.Zxid, t.TimeMs, t.Op = batch.Zxid(d.Int64()), d.Int64(), wire.Op(d.Int32())
	var err error
	switch t.Op {
	case wire.OpCreateSession:
		t.TimeoutMs = d.Int32()
	case wire.OpCloseSession:
		t.decodeClose(&d)
	case wire.OpMulti:
		err = t.decodeMulti(&d)
	default:
		err = t.decodeChange(t.Op, &d)
	}
	if d.Failed() {
		return errMalformed
	}
	return err
}

func (t *Txn) decodeClose(d *wire.Decoder) {
	// The list is optional. A digest alone reads as two paths in eight bytes,
	// which no list can be.
	const digestBytes, digestVersion = 12, 2
	ahead := *d
	if size := len(d.Rest()); size == 0 || size == digestBytes && ahead.Int32() == digestVersion {
		return
	}
	for range d.Count(4) {
		t.Changes = append(t.Changes, Change{Op: wire.OpDelete, Path: d.Buffer()})
	}
}

func (t *Txn) decodeMulti(d *wire.Decoder) error {
	failed := false
	for range d.Count(8) {
		op := wire.Op(d.Int32())
		body := wire.NewDecoder(d.Buffer())
		if err := t.decodeChange(op, &body); err != nil {
			return err
		}
		failed = failed || op == wire.OpError
	}
	if failed { // The items before the failed one are logged as if they had succeeded.
		t.Changes = t.Changes[:0]
	}
	return nil
}

func (t *Txn) decodeChange(op wire.Op, d *wire.Decoder) error {
	c := Change{Op: op}
	switch op {
	case wire.OpError:
		if code := wire.Code(d.Int32()); t.Code == wire.OK {
			t.Code = code
		}
		return nil
	case wire.OpCheck:
		return nil
	case wire.OpCreate, wire.OpCreate2:
		c.Path, c.Data, c.ACL, c.Version = d.Buffer(), d.Buffer(), d.ACLs(), -1
		if d.Bool() {
			c.Owner = Owner(t.Session)
		}
		if len(d.Rest()) > 0 { // Absent up to release 3.3.
			c.Version = d.Int32()
		}
	case wire.OpCreateContainer:
		c.Path, c.Data, c.ACL, c.Version, c.Owner = d.Buffer(), d.Buffer(), d.ACLs(), d.Int32(), Container
	case wire.OpCreateTTL:
		c.Path, c.Data, c.ACL, c.Version, c.Owner = d.Buffer(), d.Buffer(), d.ACLs(), d.Int32(), TTLOwner(d.Int64())
	case wire.OpDelete, wire.OpDeleteContainer:
		c.Path = d.Buffer()
	case wire.OpSetData, wire.OpReconfig:
		c.Path, c.Data, c.Version = d.Buffer(), d.Buffer(), d.Int32()
	case wire.OpSetACL:
		c.Path, c.ACL, c.Version = d.Buffer(), d.ACLs(), d.Int32()
	default:
		return fmt.Errorf("the transaction has the unknown type %d", int32(op))
	}
	if d.Failed() {
		return errMalformed
	}
	t.Changes = append(t.Changes, c)
	return nil
}
