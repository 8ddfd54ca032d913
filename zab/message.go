package zab

import (
	"encoding/binary"
	"errors"
	"fmt"

	"zabd/netio/wire"
	"zabd/wal/batch"
)

// Kind says what a Message is, and so which of its fields matter.
type Kind uint8

// The messages of the protocol.
const (
	// KindStatus carries the sender's Status.
	KindStatus Kind = iota + 1
	// KindNewEpoch invites the looking member whose Status.Attempt was Number
	// to follow Epoch. Flag is set if discovery is over. Status is the leader's.
	KindNewEpoch
	// KindAckEpoch accepts the epoch, with the follower's Status. Both are durable
	// unless the epoch already has a commit.
	KindAckEpoch
	// KindDiff starts the stream of batches after Zxid; the follower drops
	// what it holds beyond that. It is up to date once it reaches Commit.
	KindDiff
	// KindSnap has the follower fetch a snapshot of the ensemble Number that
	// reaches Zxid at least, and then send KindAckEpoch again.
	KindSnap
	// KindAdmit makes the follower Sound once it holds Zxid.
	KindAdmit
	// KindPropose carries the next Batch, and Commit.
	KindPropose
	// KindCommit carries Commit. It is also the heartbeat of round Number.
	KindCommit
	// KindAck says that the log is durable through Zxid, and that round Number
	// was seen. Flag is set if the sender is durably Sound. The batches through
	// Commit have arrived, and no longer count against the sender's window.
	KindAck
	// KindBarrier asks for a barrier with the token Number.
	KindBarrier
	// KindBarrierDone answers it with Zxid.
	KindBarrierDone
	// KindRelay carries the caller's own Data. A Node neither sends nor reads it.
	KindRelay
	// KindDiverged tells the follower that its committed history is not the
	// leader's, or that of the leader's quorum. It needs LevelEpochIDs.
	KindDiverged
)

// Message is what one member tells another.
type Message struct {
	Kind         Kind
	Flag         bool
	Epoch        uint32
	Number       uint64
	Zxid, Commit batch.Zxid
	Status       *Status
	Batch        batch.Batch
	Data         []byte
}

// Position ranks histories.
type Position struct {
	// Epoch is that of Zxid, or higher in data imported from ZooKeeper.
	Epoch uint32
	Zxid  batch.Zxid
}

// After reports whether p is the more recent history.
func (p Position) After(other Position) bool {
	return p.Epoch > other.Epoch || p.Epoch == other.Epoch && p.Zxid > other.Zxid
}

// Status is a member's account of itself. It is not changed once sent.
type Status struct {
	Looking bool
	// Attempt counts the times that the member has begun looking. Its promise
	// and its position hold still during one attempt.
	Attempt       uint64
	Standing      Standing
	AcceptedEpoch uint32
	Position      Position
	// History is the member's commit point, then the last zxid that it holds
	// of each epoch from there on.
	History []batch.Zxid
	// Ensemble is the one that its log belongs to, or zero.
	Ensemble uint64
	// Used is set if that log shows that the ensemble has been in service.
	Used bool
	// Membership is the newest that it knows to be committed.
	Membership Membership
	// Listed is the members that its configuration file asks for.
	Listed []Member
	Ballot Ballot

	// The first release neither sends nor reads the remaining fields.

	// SupportedLevel is the highest that the member's build supports. A peer
	// sends it no message of a higher level.
	SupportedLevel FeatureLevel
	// Level and Epochs are those of its log, uncommitted batches included.
	Level  FeatureLevel
	Epochs []EpochStart
	// TreeLimitBytes is the size of the largest state that the member can hold, or 0.
	TreeLimitBytes int64
}

// Ballot is the part of a Status that changes during an attempt. Above
// LevelInitial, a follower sets BacksYou toward its leader.
type Ballot struct {
	HearsYou, Viable, BacksYou bool
}

// MessageBytesMax bounds an encoded message.
const MessageBytesMax = batch.BytesMax + 64

// Frame appends the start of the message's frame to out, and gives the rest,
// which may be large, without a copy.
func (m *Message) Frame(out []byte) (head, rest []byte) {
	if rest = m.Data; m.Kind == KindPropose {
		rest = m.Batch
	}
	out, start := wire.BeginFrame(out)
	out = wire.AppendInt32(wire.AppendBool(append(out, byte(m.Kind)), m.Flag), int32(m.Epoch))
	out = wire.AppendInt64(out, int64(m.Number))
	out = wire.AppendInt64(wire.AppendInt64(out, int64(m.Zxid)), int64(m.Commit))
	if m.Status != nil {
		out = m.Status.appendTo(out)
	}
	binary.BigEndian.PutUint32(out[start:], uint32(len(out)-start-wire.LengthBytes+len(rest)))
	return out, rest
}

// DecodeMessage reads the contents of one frame. Batch and Data refer to it.
func DecodeMessage(frame []byte) (Message, error) {
	d := wire.NewDecoder(frame)
	m := Message{
		Kind: Kind(d.Byte()), Flag: d.Bool(), Epoch: uint32(d.Int32()), Number: uint64(d.Int64()),
		Zxid: batch.Zxid(d.Int64()), Commit: batch.Zxid(d.Int64()),
	}
	var err error
	switch m.Kind {
	case KindStatus, KindNewEpoch, KindAckEpoch:
		m.Status, err = decodeStatus(&d)
	case KindPropose:
		if m.Batch, err = batch.Parse(d.Rest()); err == nil {
			_, err = DecodeMembership(m.Batch.Membership())
		}
	case KindRelay:
		m.Data = d.Rest()
	case KindDiff, KindSnap, KindAdmit, KindCommit, KindAck, KindBarrier, KindBarrierDone, KindDiverged:
	default:
		err = fmt.Errorf("unknown kind of message %d", m.Kind)
	}
	if d.Failed() {
		err = errors.New("the message is cut short")
	}
	return m, err
}

func (s *Status) appendTo(out []byte) []byte {
	out = wire.AppendInt64(wire.AppendBool(out, s.Looking), int64(s.Attempt))
	out = wire.AppendInt32(append(out, byte(s.Standing)), int32(s.AcceptedEpoch))
	out = wire.AppendInt64(wire.AppendInt32(out, int32(s.Position.Epoch)), int64(s.Position.Zxid))
	out = wire.AppendBool(wire.AppendInt64(out, int64(s.Ensemble)), s.Used)
	for _, flag := range []bool{s.Ballot.HearsYou, s.Ballot.Viable, s.Ballot.BacksYou} {
		out = wire.AppendBool(out, flag)
	}
	out = wire.AppendInt32(appendMembers(out, s.Listed), int32(len(s.History)))
	for _, zxid := range s.History {
		out = wire.AppendInt64(out, int64(zxid))
	}
	out = wire.AppendText(out, s.Membership.Encode())
	if s.SupportedLevel == LevelInitial {
		return out
	}
	out = appendEpochStarts(append(out, byte(s.SupportedLevel), byte(s.Level)), s.Epochs)
	return wire.AppendInt64(out, s.TreeLimitBytes)
}

func decodeStatus(d *wire.Decoder) (*Status, error) {
	s := &Status{
		Looking: d.Bool(), Attempt: uint64(d.Int64()),
		Standing: Standing(d.Byte()), AcceptedEpoch: uint32(d.Int32()),
		Position: Position{Epoch: uint32(d.Int32()), Zxid: batch.Zxid(d.Int64())},
		Ensemble: uint64(d.Int64()), Used: d.Bool(),
		Ballot: Ballot{HearsYou: d.Bool(), Viable: d.Bool(), BacksYou: d.Bool()},
		Listed: decodeMembers(d),
	}
	for range d.Count(8) {
		s.History = append(s.History, batch.Zxid(d.Int64()))
	}
	if s.Standing > Sound || len(s.History) == 0 {
		return nil, errors.New("the status is malformed")
	}
	var err error
	s.Membership, err = DecodeMembership(d.Buffer())
	if len(d.Rest()) > 0 {
		s.SupportedLevel, s.Level, s.Epochs = FeatureLevel(d.Byte()), FeatureLevel(d.Byte()), decodeEpochStarts(d)
		s.TreeLimitBytes = d.Int64()
		if s.SupportedLevel == LevelInitial {
			return nil, errors.New("the status has fields that its supported level 0 lacks")
		}
	}
	return s, err
}
