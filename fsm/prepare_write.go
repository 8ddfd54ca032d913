package fsm

import (
	"cmp"

	"zabd/netio/wire"
)

// The checks in this file run in ZooKeeper's order: clients tell from the
// first that fails what to do next.

const (
	ttlMsMax       = 1<<40 - 1
	sequenceDigits = 10
	sequenceMax    = 9_999_999_999
)

func (p *Preparer) prepareChange(r *request) wire.Code {
	switch r.op {
	case wire.OpCreate, wire.OpCreate2, wire.OpCreateContainer, wire.OpCreateTTL:
		return p.prepareCreate(r)
	case wire.OpDelete:
		return p.prepareDelete(r)
	case wire.OpSetData, wire.OpSetACL, wire.OpCheck:
		return p.prepareUpdate(r)
	default:
		return wire.Unimplemented
	}
}

// prepareUpdate serves the requests that neither add nor remove their znode.
func (p *Preparer) prepareUpdate(r *request) wire.Code {
	if code := p.checkSession(); code != wire.OK {
		return code
	}
	dir, name, hasSlash := splitPath(r.path)
	if !hasSlash {
		return wire.BadArguments
	}
	id := p.state.find(dir, name)
	v := p.view(id)
	// A znode that exists has a valid path, so most requests skip that test.
	if !v.exists() && !validPath(r.path) {
		return wire.BadArguments
	}
	code := wire.Unimplemented
	switch r.op {
	case wire.OpSetData:
		code = p.prepareSetData(r, id, &v)
	case wire.OpSetACL:
		code = p.prepareSetACL(r, id, &v)
	case wire.OpCheck:
		code = cmp.Or(p.checkAccess(&v, r.op), checkVersion(r.version, v.version))
	}
	if code == wire.OK {
		c := p.addChange(r.op, dir, name)
		c.Version, c.Data, c.ACL = r.version, r.data, r.acl
	}
	return code
}

func (p *Preparer) checkAccess(v *view, op wire.Op) wire.Code {
	if !v.exists() {
		return wire.NoNode
	}
	if !p.permits(v.acl, op.Permission()) {
		return wire.NoAuth
	}
	return wire.OK
}

func checkVersion(expected, actual int32) wire.Code {
	if expected != wire.AnyVersion && expected != actual {
		return wire.BadVersion
	}
	return wire.OK
}

// checkPathNotNull is for create and delete. To the other writes, a null path is BadArguments.
func checkPathNotNull(path []byte) wire.Code {
	if path == nil {
		return wire.MarshallingError
	}
	return wire.OK
}

// nextVersion wraps around, but skips the value that means "any".
func nextVersion(version int32) int32 {
	if version+1 == wire.AnyVersion {
		return 0
	}
	return version + 1
}

// prepareSetData leaves in r the values that the transaction is to carry.
func (p *Preparer) prepareSetData(r *request, id nodeID, v *view) wire.Code {
	if code := p.checkAccess(v, r.op); code != wire.OK {
		return code
	}
	if id == p.state.config {
		return wire.BadArguments // Only a change of membership sets it.
	}
	if p.exceedsQuota(r.path, 0, int64(len(r.data))-int64(v.dataBytes)) {
		return wire.QuotaExceeded
	}
	if code := checkVersion(r.version, v.version); code != wire.OK {
		return code
	}
	var growthBytes int64
	if dataBytes := int32(len(r.data)); dataBytes != v.dataBytes {
		nameBytes := len(p.state.name(p.state.node(id)))
		growthBytes, v.dataBytes = getPlainNodeBytes(nameBytes, dataBytes)-getPlainNodeBytes(nameBytes, v.dataBytes), dataBytes
	}
	v.version = nextVersion(v.version)
	p.stage(id, v, growthBytes)
	r.version, r.acl = v.version, nil
	return wire.OK
}

// prepareSetACL leaves in r the values that the transaction is to carry.
func (p *Preparer) prepareSetACL(r *request, id nodeID, v *view) wire.Code {
	acl, code := p.resolveACL(r.acl)
	if code = cmp.Or(code, p.checkAccess(v, r.op), checkVersion(r.version, v.aversion)); code != wire.OK {
		return code
	}
	oldBytes := v.getExtraBytes()
	v.acl, v.aversion = acl, nextVersion(v.aversion)
	p.stage(id, v, v.getExtraBytes()-oldBytes)
	r.version, r.acl = v.aversion, p.state.acls.at(acl).encoded
	return wire.OK
}

func (p *Preparer) prepareDelete(r *request) wire.Code {
	if code := cmp.Or(p.checkSession(), checkPathNotNull(r.path)); code != wire.OK {
		return code
	}
	s := p.state
	dir, name, hasSlash := splitPath(r.path)
	parent := s.directory(dir, false)
	id := s.child(parent, name)
	if !hasSlash || len(r.path) == 1 || s.builtIn(id) || hasNUL(r.path) {
		return wire.BadArguments
	}
	above, v := p.view(literalParent(dir, parent)), p.view(id)
	switch code := p.checkAccess(&above, r.op); {
	case code != wire.OK:
		return code
	case !v.exists():
		return wire.NoNode
	case checkVersion(r.version, v.version) != wire.OK:
		return wire.BadVersion
	case v.children > 0:
		return wire.NotEmpty
	}
	p.stageDelete(id)
	p.addChange(wire.OpDelete, dir, name)
	p.lastACL = resolvedACL{} // Applying the delete may free that ACL, which a later create indexes again.
	return wire.OK
}

// literalParent is the slot that ZooKeeper checks as the parent. For "//a" that
// is the root, although nothing can have such a path.
func literalParent(dir []byte, found nodeID) nodeID {
	if string(dir) == "/" {
		return root
	}
	return found
}

func (p *Preparer) stageDelete(id nodeID) {
	n := p.state.node(id)
	above, deleted := p.view(n.parent), p.view(id)
	above.children--
	p.stage(n.parent, &above, 0)
	p.stage(id, &view{}, -deleted.getBytes(len(p.state.name(n))))
}

// deleteSlot adds a delete that no request has spelled out. It gives the length
// of the path.
func (p *Preparer) deleteSlot(op wire.Op, id nodeID) int {
	start := len(p.paths)
	p.paths = p.state.appendPath(p.paths, id)
	dir, name, _ := splitPath(p.paths[start:])
	var previousDir []byte
	if count := len(p.txn.Changes); count > 0 {
		previousDir = p.txn.Changes[count-1].Dir
	}
	p.cost += deleteCost + estimateDirCost(dir, previousDir) + estimatePathCost(p.paths[start:])
	p.stageDelete(id)
	p.addChange(op, dir, name)
	return len(p.paths) - start
}

func (o *Options) checkMode(r *request) wire.Code {
	hasTTL := r.hasTTLMode()
	switch {
	case !r.knownMode():
		return wire.BadArguments
	case hasTTL && o.TTLDisabled:
		return wire.Unimplemented
	case hasTTL && (r.ttlMs < 1 || r.ttlMs > ttlMsMax), !hasTTL && r.op == wire.OpCreateTTL:
		return wire.BadArguments
	}
	return wire.OK
}

func (p *Preparer) prepareCreate(r *request) wire.Code {
	s := p.state
	if code := cmp.Or(s.options.checkMode(r), p.checkSession(), checkPathNotNull(r.path)); code != wire.OK {
		return code
	}
	dir, _, hasSlash := splitPath(r.path)
	if !hasSlash || hasNUL(r.path) {
		return wire.BadArguments
	}
	acl, code := p.resolveACL(r.acl)
	parent := literalParent(dir, s.directory(dir, false))
	above := p.view(parent)
	if code = cmp.Or(code, p.checkAccess(&above, r.op)); code != wire.OK {
		return code
	}
	if r.mode == wire.ModeSequential || r.mode == wire.ModeEphemeralSequential || r.mode == wire.ModeTTLSequential {
		if above.creates > sequenceMax {
			return wire.BadArguments
		}
		r.path = p.withSequence(r.path, above.creates)
	}
	if len(r.path) == 1 {
		return wire.NodeExists
	}
	name := r.path[len(dir)+1:]
	if len(dir) == 1 || !validName(name) || s.tooDeep(r.path) {
		return wire.BadArguments
	}
	id := s.claimChild(parent, name, len(r.data))
	if code := p.checkBirth(r, id, &above); code != wire.OK {
		s.release(id)
		return code
	}
	oldBytes := above.getExtraBytes()
	above.creates++
	above.children++
	p.stage(parent, &above, above.getExtraBytes()-oldBytes)

	c := p.addChange(r.op, dir, name)
	c.Data, c.ACL, c.ParentCreates, c.TTLMs = r.data, s.acls.at(acl).encoded, above.creates, r.ttlMs
	c.Ephemeral = r.op != wire.OpCreateContainer && (r.mode == wire.ModeEphemeral || r.mode == wire.ModeEphemeralSequential)
	created := view{acl: acl, dataBytes: int32(len(r.data)), kind: getCreatedKind(c)}
	if c.Ephemeral {
		created.owner, p.births = p.txn.Session, append(p.births, p.pending.tail)
	}
	p.stage(id, &created, created.getBytes(len(name)))
	return wire.OK
}

func (p *Preparer) checkBirth(r *request, id nodeID, above *view) wire.Code {
	switch {
	case p.view(id).acl != 0:
		return wire.NodeExists
	case above.owner != 0:
		return wire.NoChildrenForEphemerals
	case p.exceedsQuota(r.path, 1, int64(len(r.data))):
		return wire.QuotaExceeded
	}
	return wire.OK
}

func (p *Preparer) withSequence(prefix []byte, sequence int64) []byte {
	var digits [sequenceDigits]byte
	for i := sequenceDigits - 1; i >= 0; i-- {
		digits[i], sequence = byte('0'+sequence%10), sequence/10
	}
	start := len(p.paths)
	p.paths = append(append(p.paths, prefix...), digits[:]...)
	return p.paths[start:]
}
