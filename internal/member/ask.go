package member

import (
	"context"
	"iter"
	"time"
)

// collectSliceTime is how long collect runs in one iteration.
const collectSliceTime = 5 * time.Millisecond

// awaited is a condition that another goroutine waits for.
type awaited struct {
	ctx       context.Context
	condition func() bool
	met       chan struct{}
}

func (a awaited) finish() bool {
	if a.ctx.Err() != nil {
		return true
	}
	met := a.condition()
	if met {
		close(a.met)
	}
	return met
}

// await runs condition on the loop, after each round, until it holds. After an
// error the caller must not touch what condition writes.
func (m *Member) await(ctx context.Context, condition func() bool) error {
	a := awaited{ctx: ctx, condition: condition, met: make(chan struct{})}
	m.post(func() { m.awaited = append(m.awaited, a) })
	select {
	case <-a.met:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-m.ctx.Done():
		return errStopped
	}
}

// ask runs question on the loop, and gives its answer.
func ask[T any](ctx context.Context, m *Member, question func() T) (T, error) {
	var answer, none T
	if err := m.await(ctx, func() bool { answer = question(); return true }); err != nil {
		return none, err
	}
	return answer, nil
}

// collect runs items on the loop, for a short time in each round, so that a long
// listing holds up neither requests nor heartbeats.
func collect[T any](ctx context.Context, m *Member, items iter.Seq[T]) ([]T, error) {
	next, stop := iter.Pull(items)
	defer m.post(stop)
	var list []T
	for done := false; !done; {
		slice, err := ask(ctx, m, func() (slice []T) {
			for began := time.Now(); !done && time.Since(began) < collectSliceTime; {
				item, ok := next()
				if done = !ok; ok {
					slice = append(slice, item)
				}
			}
			return slice
		})
		if err != nil {
			return nil, err
		}
		list = append(list, slice...)
	}
	return list, nil
}
