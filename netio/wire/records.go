package wire

import (
	"encoding/binary"
	"slices"
)

// Stat is what ZooKeeper tells of a znode besides its data.
type Stat struct {
	Czxid, Mzxid, Ctime, Mtime  int64
	Version, Cversion, Aversion int32
	EphemeralOwner              int64
	DataLength, NumChildren     int32
	Pzxid                       int64
}

// StatBytes is the size of an encoded Stat.
const StatBytes = 68

// AppendStat appends a Stat.
func AppendStat(out []byte, s *Stat) []byte {
	start := len(out)
	out = slices.Grow(out, StatBytes)[:start+StatBytes]
	b := (*[StatBytes]byte)(out[start:])
	binary.BigEndian.PutUint64(b[0:], uint64(s.Czxid))
	binary.BigEndian.PutUint64(b[8:], uint64(s.Mzxid))
	binary.BigEndian.PutUint64(b[16:], uint64(s.Ctime))
	binary.BigEndian.PutUint64(b[24:], uint64(s.Mtime))
	binary.BigEndian.PutUint32(b[32:], uint32(s.Version))
	binary.BigEndian.PutUint32(b[36:], uint32(s.Cversion))
	binary.BigEndian.PutUint32(b[40:], uint32(s.Aversion))
	binary.BigEndian.PutUint64(b[44:], uint64(s.EphemeralOwner))
	binary.BigEndian.PutUint32(b[52:], uint32(s.DataLength))
	binary.BigEndian.PutUint32(b[56:], uint32(s.NumChildren))
	binary.BigEndian.PutUint64(b[60:], uint64(s.Pzxid))
	return out
}

// Stat reads a Stat.
func (d *Decoder) Stat() Stat {
	return Stat{
		Czxid: d.Int64(), Mzxid: d.Int64(), Ctime: d.Int64(), Mtime: d.Int64(),
		Version: d.Int32(), Cversion: d.Int32(), Aversion: d.Int32(),
		EphemeralOwner: d.Int64(), DataLength: d.Int32(), NumChildren: d.Int32(), Pzxid: d.Int64(),
	}
}

// ACL is one entry of an access list.
type ACL struct {
	Perms      int32
	Scheme, ID string
}

// ACLBytesMin is the size of the shortest encoded ACL.
const ACLBytesMin = 12

// OpenACL is the list that lets anyone do anything.
func OpenACL() []ACL { return []ACL{{Perms: PermAll, Scheme: "world", ID: "anyone"}} }

// AppendACLs appends an access list. A nil list is written as null.
func AppendACLs(out []byte, list []ACL) []byte {
	if list == nil {
		return AppendInt32(out, -1)
	}
	out = AppendInt32(out, int32(len(list)))
	for _, entry := range list {
		out = AppendText(AppendText(AppendInt32(out, entry.Perms), entry.Scheme), entry.ID)
	}
	return out
}

// ACLs reads an access list. Null is nil; empty is not.
func (d *Decoder) ACLs() []ACL {
	count := d.Count(ACLBytesMin)
	if count < 0 {
		return nil
	}
	list := make([]ACL, count)
	for i := range list {
		list[i] = ACL{Perms: d.Int32(), Scheme: d.Text(), ID: d.Text()}
	}
	return list
}

// MultiHeader precedes each item of a multi, and ends the run when Done.
type MultiHeader struct {
	Op   Op
	Done bool
	Code Code
}

// AppendMultiHeader appends the header of one item.
func AppendMultiHeader(out []byte, op Op, code Code) []byte {
	return AppendInt32(AppendBool(AppendInt32(out, int32(op)), false), int32(code))
}

// AppendMultiEnd appends the header that ends a multi.
func AppendMultiEnd(out []byte) []byte {
	return AppendInt32(AppendBool(AppendInt32(out, -1), true), -1)
}

// MultiHeader reads the header of a multi's next item.
func (d *Decoder) MultiHeader() MultiHeader {
	return MultiHeader{Op: Op(d.Int32()), Done: d.Bool(), Code: Code(d.Int32())}
}

// PasswordBytes is the length of a session's password.
const PasswordBytes = 16

// ReadOnlyFlag is the last byte of a handshake, which old clients leave out.
// A reply has it only if the request did.
type ReadOnlyFlag struct{ Present, Set bool }

func (f ReadOnlyFlag) appendTo(out []byte) []byte {
	if !f.Present {
		return out
	}
	return AppendBool(out, f.Set)
}

func (d *Decoder) readOnlyFlag() ReadOnlyFlag {
	if len(d.rest) == 0 {
		return ReadOnlyFlag{}
	}
	return ReadOnlyFlag{Present: true, Set: d.Bool()}
}

// ConnectRequest is the first frame from a client. Session 0 asks for a new one.
type ConnectRequest struct {
	LastZxidSeen int64
	TimeoutMs    int32
	Session      int64
	Password     []byte
	ReadOnly     ReadOnlyFlag
}

// AppendFrame appends the request as a whole frame.
func (r ConnectRequest) AppendFrame(out []byte) []byte {
	out, start := BeginFrame(out)
	out = AppendInt32(AppendInt64(AppendInt32(out, 0), r.LastZxidSeen), r.TimeoutMs)
	out = AppendBuffer(AppendInt64(out, r.Session), r.Password)
	return EndFrame(r.ReadOnly.appendTo(out), start)
}

// ConnectRequest reads a client's handshake.
func (d *Decoder) ConnectRequest() ConnectRequest {
	d.Int32() // The protocol version, which ZooKeeper does not check.
	return ConnectRequest{
		LastZxidSeen: d.Int64(), TimeoutMs: d.Int32(), Session: d.Int64(),
		Password: d.Buffer(), ReadOnly: d.readOnlyFlag(),
	}
}

// ConnectResponse is the first frame from a server. Session 0 means expired.
type ConnectResponse struct {
	TimeoutMs int32
	Session   int64
	Password  []byte
	ReadOnly  ReadOnlyFlag
}

// AppendFrame appends the response as a whole frame.
func (r ConnectResponse) AppendFrame(out []byte) []byte {
	out, start := BeginFrame(out)
	out = AppendInt64(AppendInt32(AppendInt32(out, 0), r.TimeoutMs), r.Session)
	return EndFrame(r.ReadOnly.appendTo(AppendBuffer(out, r.Password)), start)
}

// ConnectResponse reads a server's handshake.
func (d *Decoder) ConnectResponse() ConnectResponse {
	d.Int32() // The protocol version.
	return ConnectResponse{
		TimeoutMs: d.Int32(), Session: d.Int64(), Password: d.Buffer(), ReadOnly: d.readOnlyFlag(),
	}
}
