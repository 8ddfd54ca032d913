package member

import (
	"context"
	"errors"
	"fmt"

	"zabd/internal/config"
	"zabd/internal/metrics"
	"zabd/internal/replica"
	"zabd/internal/storage"
)

// Server runs a Member, and replaces it with an empty one if its data turns out
// to have diverged from the ensemble's.
type Server struct {
	requestStop context.CancelFunc
	done        chan struct{}
	err         error
}

// Start recovers the member's data, opens its ports, and returns. It serves
// once it has found a leader.
func Start(cfg *config.Config, options Options) (*Server, error) {
	m, err := startMember(cfg, options)
	if err != nil {
		return nil, err
	}
	ctx, requestStop := context.WithCancel(context.Background())
	s := &Server{requestStop: requestStop, done: make(chan struct{})}
	go func() {
		defer close(s.done)
		s.err = supervise(ctx, m, options)
	}()
	return s, nil
}

func supervise(ctx context.Context, m *Member, options Options) error {
	for {
		disarm := context.AfterFunc(ctx, m.requestStop)
		err := m.waitUntilStopped()
		disarm()
		m.clients.layer.ReleaseState() // A successor reuses the memory.
		if errors.Is(err, errStateReleased) {
			m.logger.Warn("installing a snapshot failed; reloading the unchanged data from disk", "error", err)
			if m, err = startMember(m.getRestartConfig(), options); err != nil {
				return err
			}
			continue
		}
		diverged, ok := errors.AsType[*replica.DivergedError](err)
		if !ok {
			return err
		}
		if m, err = m.restartEmpty(diverged, options); err != nil {
			return fmt.Errorf("%w; restarting without the diverged data failed: %w", diverged, err)
		}
	}
}

func (m *Member) getRestartConfig() *config.Config {
	cfg := *m.config
	if servers := m.getCommittedServers(); servers != nil {
		cfg.Servers = servers
	}
	return &cfg
}

// restartEmpty quarantines the files of a member that has stopped, and starts
// its successor, which does not vote until a leader has resynchronized it.
func (m *Member) restartEmpty(diverged *replica.DivergedError, options Options) (*Member, error) {
	cfg := m.getRestartConfig()
	m.logger.Error("DIVERGENCE: this member's data differs from the ensemble's; moving its log and snapshot store to zabd-aside and "+
		"resynchronizing from the leader. Writes that only this member held are in those files",
		"reason", diverged.Reason, "data_dir", cfg.DataDir, "log_dir", cfg.LogDir)
	mismatchCount := metrics.Count(m.metrics.DigestMismatches)
	if err := storage.Replace(m.getStorageOptions(), nil); err != nil {
		return nil, err
	}
	next, err := startMember(cfg, options)
	if err == nil {
		next.metrics.DigestMismatches.Add(float64(mismatchCount + 1))
	}
	return next, err
}

// Stop hands over if the member leads, and returns when it has stopped.
func (s *Server) Stop() {
	s.requestStop()
	<-s.done
}

// Wait returns when the member has stopped: nil after Stop, or else the fault.
func (s *Server) Wait() error {
	<-s.done
	return s.err
}
