package member

import (
	"context"
	"errors"
	"io"

	"zabd/internal/admin"
	"zabd/snapshot"
	"zabd/wal/batch"
	"zabd/zab"
)

// source shows the member to package admin.
type source struct{ m *Member }

func (s source) Status(ctx context.Context) (admin.Status, error) {
	status, err := ask(ctx, s.m, s.m.status)
	if err == nil {
		status.DataDirBytes, status.LogDirBytes = s.m.storage.Sizes()
	}
	return status, err
}

func (m *Member) status() admin.Status {
	r, clients := m.replica, m.clients.layer.GetStats()
	view, counts, membership := r.View(), r.State().Counts(), r.Memberships()[0]
	text, _ := describer(m.config)(membership)
	s := admin.Status{
		ID: zab.ID(m.config.ID), Leader: view.Leader, Epoch: view.Epoch, Zxid: r.State().Zxid(), Digest: r.State().Digest(),
		Nodes: counts.Nodes, Ephemerals: counts.Ephemerals, Sessions: counts.Sessions, Watches: counts.Watches,
		DataBytes: counts.DataBytes, Connections: clients.Connections, PendingSyncs: clients.PendingSyncs,
		Outstanding: clients.Outstanding, Traffic: clients.Traffic, Proposals: m.watch.proposals, Members: membership.Members, Config: string(text),
		SnapshotZxid: m.disk.snapshotEnd, SnapshotTime: m.disk.snapshotAt, Started: m.started, ModeSince: m.watch.roleSince,
	}
	s.FeatureLevel, s.TreeBytes, s.TreeLimitBytes = r.FeatureLevel(), r.State().GetTreeBytes(), r.GetTreeLimit().Bytes
	s.Mode, s.Phase = m.mode(view, membership)
	s.Serving = s.Mode != admin.Looking
	for _, l := range r.Learners() {
		s.Learners = append(s.Learners, admin.Learner{ID: l.ID, Observer: !l.Voter, Synced: l.Synced, Acked: l.Acked})
	}
	if view.Role == zab.Looking {
		s.Awaited = r.Wait().Unheard
	}
	return s
}

func (m *Member) mode(view zab.View, membership zab.Membership) (admin.Mode, admin.Phase) {
	phase := admin.Synchronization
	switch {
	case view.Active && m.config.Standalone:
		return admin.Standalone, admin.Broadcast
	case view.Active && view.Role == zab.Leading:
		return admin.Leader, admin.Broadcast
	case view.Active && membership.Votes(zab.ID(m.config.ID)):
		return admin.Follower, admin.Broadcast
	case view.Active:
		return admin.Observer, admin.Broadcast
	case view.Role == zab.Looking:
		phase = admin.Election
	case view.Role == zab.Leading && view.Last.Epoch() < view.Epoch:
		phase = admin.Discovery
	}
	if m.clients.layer.ServesReadOnly() {
		return admin.ReadOnly, phase
	}
	return admin.Looking, phase
}

func (s source) Connections(ctx context.Context) ([]admin.Connection, error) {
	return ask(ctx, s.m, func() (list []admin.Connection) {
		for c, socket := range s.m.clients.sockets {
			stats := s.m.clients.layer.GetConnStats(c)
			list = append(list, admin.Connection{
				Remote: socket.remote, Secure: socket.secure, Established: socket.established,
				Paused: stats.Paused, Session: stats.Session, TimeoutMs: int32(stats.Timeout.Milliseconds()),
				Outstanding: stats.Outstanding, Traffic: stats.Traffic,
				LastOp: stats.LastOp, LastXid: stats.LastXid, LastZxid: stats.LastZxid, LastReply: stats.LastReply,
			})
		}
		return list
	})
}

func (s source) Watches(ctx context.Context) ([]admin.Watch, error) {
	return collect(ctx, s.m, func(yield func(admin.Watch) bool) {
		for w := range s.m.replica.State().DataWatches() {
			if !yield(admin.Watch(w)) {
				return
			}
		}
	})
}

func (s source) Sessions(ctx context.Context) (sessions []admin.Session, err error) {
	// A session with many ephemerals comes in several parts.
	const pathsPerPart = 256
	parts, err := collect(ctx, s.m, func(yield func(admin.Session) bool) {
		r := s.m.replica
		for session := range r.State().Sessions() {
			part := admin.Session{ID: session.ID}
			if left, ok := r.Expiry(session.ID); ok {
				part.Expires = s.m.now.Add(left)
			}
			for path := range r.State().Ephemerals(session.ID) {
				if part.Ephemerals = append(part.Ephemerals, path); len(part.Ephemerals) == pathsPerPart {
					if !yield(part) {
						return
					}
					part.Ephemerals = nil
				}
			}
			if !yield(part) {
				return
			}
		}
	})
	for _, part := range parts {
		if last := len(sessions) - 1; last >= 0 && sessions[last].ID == part.ID {
			sessions[last].Ephemerals = append(sessions[last].Ephemerals, part.Ephemerals...)
		} else {
			sessions = append(sessions, part)
		}
	}
	return sessions, err
}

func (s source) ResetStats(ctx context.Context) error {
	return s.m.await(ctx, func() bool {
		s.m.clients.layer.ResetTraffic()
		s.m.watch.proposals = admin.Proposals{}
		return true
	})
}

func (s source) ResetConnectionStats(ctx context.Context) error {
	return s.m.await(ctx, func() bool {
		for c := range s.m.clients.layer.Connections() {
			c.ResetTraffic()
		}
		return true
	})
}

// Backup holds every write acknowledged before the call, or, on a member that
// has no leader, every write that it knows to be committed.
func (s source) Backup(ctx context.Context, w io.Writer) error {
	m := s.m
	token, err := ask(ctx, m, m.replica.Sync)
	if err != nil {
		return err
	}
	var goal batch.Zxid
	var standing zab.Standing
	if err := m.await(ctx, func() bool {
		if m.replica.Active() && m.replica.Synced() < token {
			return false
		}
		goal, standing = m.replica.State().Zxid(), m.replica.View().Standing
		m.replica.RequestSnapshot()
		return true
	}); err != nil {
		return err
	}
	if standing < zab.Imported {
		return errors.New("this member is " + standing.String() + " and has not caught up; back up another")
	}
	if err := m.await(ctx, func() bool { return m.disk.snapshotEnd >= goal }); err != nil {
		return err
	}
	_, err = m.storage.WriteSnapshot(w, snapshot.Zstd)
	return err
}

func (s source) HandOver(ctx context.Context) error {
	leading, err := ask(ctx, s.m, func() bool {
		s.m.replica.HandOver()
		return s.m.replica.View().Role == zab.Leading
	})
	if err == nil && !leading {
		return errors.New("this member is not the leader")
	}
	return err
}
