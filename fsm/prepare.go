package fsm

import (
	"math"
	"slices"
	"time"

	"zabd/fsm/txn"
	"zabd/netio/wire"
	"zabd/wal/batch"
)

// Preparer turns requests into transactions, on the leader. It judges each
// against the State plus the transactions that it has prepared and the State
// has yet to apply. The State must apply all of those, in order, or else the
// Preparer must be closed.
type Preparer struct {
	state       *State
	writer      txn.Writer
	first       batch.Zxid // of the payload
	payloadCost time.Duration

	treeLimitBytes int64

	pending        pendingQueue
	sessions       map[int64]pendingSession // the latest of sessionChanges
	sessionChanges []pendingSession
	lastOwned      map[int64]uint64             // by session, the serial of its last ephemeral create
	closing        []closeProgress              // what Sweep must finish, in round-robin order
	isClosing      map[int64]bool               // the sessions of closing
	verified       attachment                   // the last to pass checkSession, until any session changes
	quotaLimits    map[nodeID]cachedQuotaLimits // by the id of the limits node

	// The transaction being prepared.
	txn            txn.Txn
	caller         *Caller
	cost           time.Duration
	startBytes     int64    // getProjectedBytes before it
	births         []uint64 // serials of its ephemeral creates
	heldACLs       []aclID
	lastACL        resolvedACL
	expansionBytes int
	paths, acl     []byte // for what its request does not spell out
}

// NewPreparer starts from a State that has applied the whole log. It closes
// any earlier Preparer of that State. The caller must call ResumeClose for each
// session that is closing.
func NewPreparer(s *State) *Preparer {
	if s.preparer != nil {
		s.preparer.Close()
	}
	p := &Preparer{
		state: s, pending: newPendingQueue(),
		sessions: map[int64]pendingSession{}, lastOwned: map[int64]uint64{},
		isClosing: map[int64]bool{}, quotaLimits: map[nodeID]cachedQuotaLimits{},
	}
	s.preparer = p
	return p
}

// Close forgets what was prepared and not applied. The State may still apply it.
func (p *Preparer) Close() {
	if p.state.preparer == p {
		p.retire(math.MaxUint64)
		p.state.preparer = nil
	}
}

// Begin opens a payload, whose transactions have the time nowMs and zxids that
// count from first.
func (p *Preparer) Begin(first batch.Zxid, nowMs int64) {
	p.writer.Reset()
	p.first, p.txn.TimeMs, p.payloadCost = first, nowMs, 0
}

// Count is the number of transactions in the payload.
func (p *Preparer) Count() int { return p.writer.Count() }

// Payload is valid until the next Begin.
func (p *Preparer) Payload() []byte { return p.writer.Payload() }

// Prepare adds exactly one transaction, which is an error if the request is
// refused. It takes what CheckWrite does but for OpReconfig, and also
// OpCreateSession and OpResumeSession, whose body is an int timeout in ms and a
// buf password.
func (p *Preparer) Prepare(o Origin, c *Caller, op wire.Op, body []byte) {
	p.start(o, c)
	p.payloadCost += estimateBytesCost(len(body))
	failure := txn.Failure{Op: op}
	switch op {
	case wire.OpMulti:
		failure = p.prepareMulti(body)
	case wire.OpCreateSession, wire.OpResumeSession:
		failure.Code = p.prepareHandshake(op, body)
	case wire.OpCloseSession:
		if failure.Code = p.checkSession(); failure.Code == wire.OK {
			p.beginClose()
		}
	default:
		failure.Code = p.prepareWrite(op, body)
	}
	if failure.Code == wire.OK {
		p.finish()
	} else {
		p.fail(failure)
	}
}

// Fail adds an error transaction for a request that the caller has refused.
func (p *Preparer) Fail(o Origin, c *Caller, code wire.Code) {
	p.start(o, c)
	p.fail(txn.Failure{Op: wire.OpError, Code: code})
}

// MayReconfig checks the caller's session, and its right to write
// /zookeeper/config. It adds no transaction.
func (p *Preparer) MayReconfig(c *Caller) wire.Code {
	p.start(Origin{}, c)
	code := p.checkSession()
	if code == wire.OK && !p.permits(p.view(p.state.config).acl, wire.OpReconfig.Permission()) {
		code = wire.NoAuth
	}
	return code
}

// Reconfig adds the transaction that sets /zookeeper/config and answers a
// reconfig that MayReconfig has allowed.
func (p *Preparer) Reconfig(o Origin, c *Caller, config []byte) {
	p.start(o, c)
	p.addChange(wire.OpReconfig, []byte("/zookeeper"), []byte("config")).Data = config
	p.finish()
}

func (p *Preparer) start(o Origin, c *Caller) {
	t := &p.txn
	t.Zxid, t.Origin, t.Kind, t.Session = p.first+batch.Zxid(p.Count()), o, txn.Write, 0
	if c != nil {
		t.Session = c.Session
	}
	t.Changes, p.paths, p.caller, p.expansionBytes = t.Changes[:0], p.paths[:0], c, 0
	p.cost, p.lastACL, p.startBytes = transactionCost, resolvedACL{}, p.getProjectedBytes()
	p.state.acls.checkSerial++
}

func (p *Preparer) addChange(op wire.Op, dir, name []byte) *txn.Change {
	c := p.txn.AddChange()
	c.Op, c.Dir, c.Name = op, dir, name
	return c
}

func (p *Preparer) fail(failure txn.Failure) {
	p.unstage()
	p.txn.Kind, p.txn.Failure = txn.Error, failure
	p.finish()
}

func (p *Preparer) finish() {
	if p.writer.Append(&p.txn) != nil {
		// A handler added a change whose opcode has no log tag.
		p.fail(txn.Failure{Op: wire.OpError, Code: wire.Unimplemented})
		return
	}
	p.payloadCost += min(p.cost, transactionCostMax)
	for _, serial := range p.births {
		p.pending.at(serial).prevOwned, p.lastOwned[p.txn.Session] = p.lastOwned[p.txn.Session], serial
	}
	for _, id := range p.heldACLs {
		p.state.acls.release(id)
	}
	p.births, p.heldACLs = p.births[:0], p.heldACLs[:0]
}

func (p *Preparer) prepareWrite(op wire.Op, body []byte) wire.Code {
	var r request
	if code := r.decodeWrite(op, body); code != wire.OK {
		return code
	}
	// The directory counts toward the payload's cost only: a node that exists
	// stays writable however deep it is.
	dir, _, _ := splitPath(r.path)
	p.payloadCost += estimateDirCost(dir, p.state.recentDir)
	p.cost += r.estimateCost()
	code := p.prepareChange(&r)
	if code == wire.OK && p.exceedsTreeLimit() {
		p.state.refusals.TreeSize++
		return wire.QuotaExceeded
	}
	return code
}

func (p *Preparer) prepareMulti(body []byte) txn.Failure {
	items, cost, code := checkMulti(body)
	if p.cost += cost; code == wire.OK {
		code = p.checkSession()
	}
	p.txn.Kind, p.txn.Changes = txn.Multi, slices.Grow(p.txn.Changes, items)
	var r request
	d, lastWithinLimit := wire.NewDecoder(body), -1
	for item := 0; item < items && code == wire.OK; item++ {
		r.decodeItem(d.MultiHeader().Op, &d)
		switch code = p.prepareChange(&r); {
		case p.cost > transactionCostMax:
			code = wire.BadArguments
		case code != wire.OK && code != wire.MarshallingError:
			return txn.Failure{Op: wire.OpMulti, Code: code, Items: items, Item: item}
		case !p.exceedsTreeLimit():
			lastWithinLimit = item
		}
	}
	// Only the net growth counts, so a later delete can make up for a create.
	if code == wire.OK && lastWithinLimit < items-1 {
		p.state.refusals.TreeSize++
		return txn.Failure{Op: wire.OpMulti, Code: wire.QuotaExceeded, Items: items, Item: lastWithinLimit + 1}
	}
	return txn.Failure{Op: wire.OpMulti, Code: code}
}
