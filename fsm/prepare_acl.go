package fsm

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"regexp"
	"time"

	"zabd/netio/wire"
)

// expansionBytesMax bounds what the "auth" entries of one request may grow
// into. Entries times identities could otherwise dwarf the request.
const expansionBytesMax = 4 << 20

// x500Name is a run of type=value, where a value may be quoted or have escapes.
var x500Name = regexp.MustCompile(`^(?:\s*[A-Za-z0-9.]+\s*=(?:"(?:[^"\\]|\\.)*"|[^,;+"\\]|\\.)*(?:[,;+]|$))*$`)

// resolvedACL is a result of resolveACL.
type resolvedACL struct {
	requested []byte
	id        aclID // 0 if there is none
}

func (p *Preparer) permits(id aclID, perms int32) bool {
	return p.state.permitsOnce(id, perms, p.caller, &p.cost)
}

// permitsOnce is permits for the caller of the current request. It evaluates each
// ACL only once for that request, and adds the cost of doing so to cost.
func (s *State) permitsOnce(id aclID, perms int32, c *Caller, cost *time.Duration) bool {
	list := s.acls.at(id)
	if list.public&perms != 0 || s.options.SkipACL {
		return true
	}
	if list.checkSerial != s.acls.checkSerial {
		list.checkSerial, list.callerPerms = s.acls.checkSerial, list.index.getPerms(c.Identities)
		*cost += estimateCheckCost(len(list.entries), c.Identities)
	}
	return list.callerPerms&perms != 0
}

// resolveACL turns the list of a request into the list to store: without
// repeats, and with the caller's identities in place of "auth". The reference
// lasts until the transaction is finished.
func (p *Preparer) resolveACL(requested []byte) (aclID, wire.Code) {
	acls := &p.state.acls
	if id := p.lastACL.id; id != 0 && bytes.Equal(requested, p.lastACL.requested) {
		p.cost += estimateBytesCost(len(acls.at(id).encoded))
		return id, wire.OK
	}
	// A list that is found needs no reference: a node or a pending change has
	// one, and neither is released during Prepare.
	id := acls.find(requested)
	if !acls.at(id).vetted {
		resolved, code := p.normalizeACL(requested)
		if code != wire.OK {
			return 0, code
		}
		// The cost of the requested list is already counted.
		if p.cost += max(estimateACLCost(resolved)-estimateACLCost(requested), 0); p.cost > transactionCostMax {
			return 0, wire.BadArguments
		}
		id = acls.intern(resolved)
		p.heldACLs = append(p.heldACLs, id)
		if bytes.Equal(resolved, requested) {
			acls.at(id).vetted = true
		}
	}
	p.lastACL = resolvedACL{requested, id}
	return id, wire.OK
}

func (p *Preparer) normalizeACL(requested []byte) ([]byte, wire.Code) {
	d := wire.NewDecoder(requested)
	count := d.Count(wire.ACLBytesMin)
	if count <= 0 {
		return nil, wire.InvalidACL
	}
	p.acl = wire.AppendInt32(p.acl[:0], 0)
	seen := make(map[uint64]struct{})
	kept := 0
	for range count {
		entry := d.Rest()
		perms, scheme, id := d.Int32(), d.Buffer(), d.Buffer()
		sum := maphash.Bytes(p.state.seed, entry[:len(entry)-len(d.Rest())])
		if _, repeat := seen[sum]; repeat {
			continue
		}
		seen[sum] = struct{}{}
		if string(scheme) == schemeAuth {
			added := p.expandAuth(perms)
			if added == 0 || p.expansionBytes > expansionBytesMax {
				return nil, wire.InvalidACL
			}
			kept += added
			continue
		}
		if string(scheme) == schemeX509 {
			if p.cost += time.Duration(len(id)) * regexpByteCost; p.cost > transactionCostMax {
				return nil, wire.BadArguments
			}
		}
		if code := p.state.options.checkID(scheme, id); code != wire.OK {
			return nil, code
		}
		p.acl = appendACLEntry(p.acl, perms, scheme, id)
		kept++
	}
	binary.BigEndian.PutUint32(p.acl, uint32(kept))
	return p.acl, wire.OK
}

func (p *Preparer) expandAuth(perms int32) (added int) {
	before := len(p.acl)
	for _, who := range p.caller.Identities {
		if who.Scheme == schemeDigest || who.Scheme == schemeSASL || who.Scheme == schemeX509 {
			p.acl = appendACLEntry(p.acl, perms, who.Scheme, who.ID)
			added++
		}
	}
	p.expansionBytes += len(p.acl) - before
	p.cost += time.Duration(len(p.caller.Identities)) * stepCost
	return added
}

func (o *Options) checkID(scheme, id []byte) wire.Code {
	var valid bool
	switch {
	case string(scheme) == schemeWorld:
		valid = string(id) == anyone
	case string(scheme) == schemeDigest:
		valid = bytes.Count(bytes.TrimRight(id, ":"), []byte{':'}) == 1
	case string(scheme) == schemeIP:
		valid = isValidNetwork(string(id))
	case string(scheme) == schemeSASL && o.SASLScheme:
		valid = isValidSASLName(id)
	case string(scheme) == schemeX509 && o.X509Scheme:
		valid = x500Name.Match(id)
	default:
		return wire.InvalidACL
	}
	if id == nil {
		return wire.MarshallingError
	}
	if !valid {
		return wire.InvalidACL
	}
	return wire.OK
}

// isValidSASLName accepts any name without "@", and else service[/host]@realm.
func isValidSASLName(id []byte) bool {
	name, realm, hasRealm := bytes.Cut(id, []byte{'@'})
	return !hasRealm || bytes.Count(name, []byte{'/'}) <= 1 && !bytes.ContainsAny(realm, "/@")
}
