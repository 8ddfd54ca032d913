package client

import "zabd/netio/wire"

// Request is one request, not yet encoded. The builders below fill in the
// fields that their opcode uses, and allocate nothing.
type Request struct {
	Op      wire.Op
	Path    string
	Data    []byte // nil is sent as null
	ACL     []wire.ACL
	Version int32
	Mode    int32 // create flags, addWatch mode or watch type
	Watch   bool
	TTLMs   int64
	Items   []Request // of a multi
	Body    []byte    // if not nil, sent instead of the fields above
}

// OpenACL lets anyone do anything. It is shared: do not change it.
var OpenACL = wire.OpenACL()

// Raw is a request with a body that the caller encoded, well or badly.
func Raw(op wire.Op, body []byte) Request {
	if body == nil {
		body = []byte{}
	}
	return Request{Op: op, Body: body}
}

// Create makes a znode, with the opcode that the Java client uses for mode.
// A TTL mode needs CreateTTL.
func Create(path string, data []byte, acl []wire.ACL, mode wire.CreateMode) Request {
	op := wire.OpCreate
	if mode == wire.ModeContainer {
		op = wire.OpCreateContainer
	}
	return Request{Op: op, Path: path, Data: data, ACL: acl, Mode: int32(mode)}
}

// Create2 makes a znode and asks for its Stat.
func Create2(path string, data []byte, acl []wire.ACL, mode wire.CreateMode) Request {
	return Request{Op: wire.OpCreate2, Path: path, Data: data, ACL: acl, Mode: int32(mode)}
}

// CreateTTL makes a znode that goes once it is childless and unchanged for ttlMs.
func CreateTTL(path string, data []byte, acl []wire.ACL, mode wire.CreateMode, ttlMs int64) Request {
	return Request{Op: wire.OpCreateTTL, Path: path, Data: data, ACL: acl, Mode: int32(mode), TTLMs: ttlMs}
}

// Delete removes a znode.
func Delete(path string, version int32) Request {
	return Request{Op: wire.OpDelete, Path: path, Version: version}
}

// Check is the item of a multi that tests a version.
func Check(path string, version int32) Request {
	return Request{Op: wire.OpCheck, Path: path, Version: version}
}

// SetData replaces a znode's data.
func SetData(path string, data []byte, version int32) Request {
	return Request{Op: wire.OpSetData, Path: path, Data: data, Version: version}
}

// SetACL replaces a znode's access list.
func SetACL(path string, acl []wire.ACL, aversion int32) Request {
	return Request{Op: wire.OpSetACL, Path: path, ACL: acl, Version: aversion}
}

// Exists reads a znode's Stat.
func Exists(path string, watch bool) Request {
	return Request{Op: wire.OpExists, Path: path, Watch: watch}
}

// GetData reads a znode's data and Stat.
func GetData(path string, watch bool) Request {
	return Request{Op: wire.OpGetData, Path: path, Watch: watch}
}

// GetChildren lists a znode's children.
func GetChildren(path string, watch bool) Request {
	return Request{Op: wire.OpGetChildren, Path: path, Watch: watch}
}

// GetChildren2 lists a znode's children and reads its Stat.
func GetChildren2(path string, watch bool) Request {
	return Request{Op: wire.OpGetChildren2, Path: path, Watch: watch}
}

// GetACL reads a znode's access list and Stat.
func GetACL(path string) Request { return Request{Op: wire.OpGetACL, Path: path} }

// Sync waits for the server to catch up with the leader.
func Sync(path string) Request { return Request{Op: wire.OpSync, Path: path} }

// GetEphemerals lists the session's ephemerals whose path starts with prefix.
func GetEphemerals(prefix string) Request { return Request{Op: wire.OpGetEphemerals, Path: prefix} }

// GetAllChildrenNumber counts a znode's descendants.
func GetAllChildrenNumber(path string) Request {
	return Request{Op: wire.OpGetAllChildrenNumber, Path: path}
}

// AddWatch sets a persistent watch, on path alone or on all below it too.
func AddWatch(path string, recursive bool) Request {
	r := Request{Op: wire.OpAddWatch, Path: path}
	if recursive {
		r.Mode = 1
	}
	return r
}

// WatchType selects the watches that CheckWatches and RemoveWatches look at.
type WatchType int32

// The types of watch. ZooKeeper 3.8 knows only the first three.
const (
	WatchChildren WatchType = iota + 1
	WatchData
	WatchAny
	WatchPersistent
	WatchRecursive
)

// CheckWatches asks whether this connection watches path.
func CheckWatches(path string, kind WatchType) Request {
	return Request{Op: wire.OpCheckWatches, Path: path, Mode: int32(kind)}
}

// RemoveWatches drops this connection's watches on path.
func RemoveWatches(path string, kind WatchType) Request {
	return Request{Op: wire.OpRemoveWatches, Path: path, Mode: int32(kind)}
}

// Multi applies writes and checks as one transaction.
func Multi(items ...Request) Request { return Request{Op: wire.OpMulti, Items: items} }

// MultiRead runs GetData and GetChildren items on one state.
func MultiRead(items ...Request) Request { return Request{Op: wire.OpMultiRead, Items: items} }

// Ping keeps a session alive. Next shows its reply only with Options.NoPings.
func Ping() Request { return Request{Op: wire.OpPing} }

// WhoAmI lists the connection's identities.
func WhoAmI() Request { return Request{Op: wire.OpWhoAmI} }

// CloseSession ends the session; the server then closes the connection.
func CloseSession() Request { return Request{Op: wire.OpCloseSession} }

// Auth adds an identity to the connection.
func Auth(scheme string, credential []byte) Request {
	return Raw(wire.OpAuth, wire.AppendBuffer(wire.AppendText(wire.AppendInt32(nil, 0), scheme), credential))
}

// SASL sends one token of a SASL exchange.
func SASL(token []byte) Request { return Raw(wire.OpSASL, wire.AppendBuffer(nil, token)) }

// SetWatches restores one-shot watches on a new connection.
func SetWatches(relativeZxid int64, data, exist, child []string) Request {
	body := wire.AppendTexts(wire.AppendInt64(nil, relativeZxid), data)
	return Raw(wire.OpSetWatches, wire.AppendTexts(wire.AppendTexts(body, exist), child))
}

// SetWatches2 restores persistent and recursive watches as well.
func SetWatches2(relativeZxid int64, data, exist, child, persistent, recursive []string) Request {
	body := SetWatches(relativeZxid, data, exist, child).Body
	return Raw(wire.OpSetWatches2, wire.AppendTexts(wire.AppendTexts(body, persistent), recursive))
}

// Reconfig changes the membership. An empty list is sent as null.
func Reconfig(joining, leaving, newMembers string, fromConfig int64) Request {
	var body []byte
	for _, list := range []string{joining, leaving, newMembers} {
		if list == "" {
			body = wire.AppendBuffer(body, nil)
		} else {
			body = wire.AppendText(body, list)
		}
	}
	return Raw(wire.OpReconfig, wire.AppendInt64(body, fromConfig))
}

// AppendBody appends what follows the request's header.
func (r *Request) AppendBody(out []byte) []byte {
	if r.Body != nil {
		return append(out, r.Body...)
	}
	switch r.Op {
	case wire.OpPing, wire.OpWhoAmI, wire.OpCloseSession:
		return out
	case wire.OpMulti, wire.OpMultiRead:
		for i := range r.Items {
			out = r.Items[i].AppendBody(wire.AppendMultiHeader(out, r.Items[i].Op, -1))
		}
		return wire.AppendMultiEnd(out)
	}
	out = wire.AppendText(out, r.Path)
	switch r.Op {
	case wire.OpSetData:
		return wire.AppendInt32(wire.AppendBuffer(out, r.Data), r.Version)
	case wire.OpCreate, wire.OpCreate2, wire.OpCreateContainer, wire.OpCreateTTL:
		out = wire.AppendInt32(wire.AppendACLs(wire.AppendBuffer(out, r.Data), r.ACL), r.Mode)
		if r.Op == wire.OpCreateTTL {
			out = wire.AppendInt64(out, r.TTLMs)
		}
	case wire.OpDelete, wire.OpCheck:
		return wire.AppendInt32(out, r.Version)
	case wire.OpSetACL:
		return wire.AppendInt32(wire.AppendACLs(out, r.ACL), r.Version)
	case wire.OpExists, wire.OpGetData, wire.OpGetChildren, wire.OpGetChildren2:
		return wire.AppendBool(out, r.Watch)
	case wire.OpAddWatch, wire.OpCheckWatches, wire.OpRemoveWatches:
		return wire.AppendInt32(out, r.Mode)
	}
	return out
}
