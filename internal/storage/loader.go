package storage

import (
	"zabd/fsm"
	"zabd/netio/wire"
	"zabd/wal/batch"
)

const (
	groupBytes  = 256 << 10
	groupsAhead = 16
)

// loader is an fsm.Loader that works on a goroutine of its own, beside whatever
// reads, decompresses or stores the records. Call wait when they end.
type loader struct {
	*fsm.Loader
	group      []byte // records, each as two buffers
	full, free chan []byte
	done       chan error // nil once wait has been called
	err        error
}

func newLoader(o fsm.Options) *loader {
	l := &loader{
		Loader: fsm.NewLoader(o), done: make(chan error),
		full: make(chan []byte, groupsAhead), free: make(chan []byte, groupsAhead),
	}
	for range groupsAhead - 1 {
		l.free <- nil
	}
	go func(done chan<- error) {
		var err error
		for group := range l.full {
			if err == nil {
				err = l.addGroup(group)
			}
			l.free <- group[:0]
		}
		done <- err
	}(l.done)
	return l
}

// Add leaves a bad record to be reported by wait.
func (l *loader) Add(key, value []byte) error {
	if l.group = wire.AppendText(wire.AppendText(l.group, key), value); len(l.group) >= groupBytes {
		l.full <- l.group
		l.group = <-l.free
	}
	return nil
}

func (l *loader) addGroup(group []byte) error {
	for d := wire.NewDecoder(group); len(d.Rest()) > 0; {
		var keys, values [fsm.Lookahead][]byte
		count := 0
		for ; count < len(keys) && len(d.Rest()) > 0; count++ {
			keys[count], values[count] = d.Buffer(), d.Buffer()
		}
		l.Expect(keys[:count])
		for i := range count {
			if err := l.Loader.Add(keys[i], values[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *loader) Repair(b batch.Batch) error {
	if err := l.wait(); err != nil {
		return err
	}
	return l.Loader.Repair(b)
}

func (l *loader) wait() error {
	if l.done != nil {
		l.full <- l.group
		close(l.full)
		l.err, l.done = <-l.done, nil
	}
	return l.err
}
