package fsm

// No call on a State takes time in proportion to what a request can make large.
// Such work is a Stream, or is queued for CollectWatches, and runs in slices.

// Work is counted in units of about the time that copying one byte of a reply
// into a socket takes, so that callers can budget without a clock.
const (
	childWork  = 48  // following one link of a list
	watchWork  = 400 // adding or removing one watch
	changeWork = 160 // applying one change
	linkWork   = 500 // more if it adds or removes a znode
	// pathByteWork allows for a path of one-letter names, each a lookup.
	pathByteWork = 4

	// sliceWork is what one call of a Stream does, apart from its last item.
	sliceWork = 64 << 10
)

// Work counts the work done since the State was made.
func (s *State) Work() int64 { return s.work }

// Stream is output for one connection that is produced as the client takes it.
// The State may change between calls.
type Stream interface {
	// Append appends the next slice of the output.
	Append(out []byte) (extended []byte, done bool)
	// HeldBytes is the memory that the Stream keeps alive, alone or with others.
	HeldBytes() int
	// Close must be called once, whether or not the Stream is done.
	Close()
}

// StreamBytes is the memory that all open Streams hold.
func (s *State) StreamBytes() int { return s.streamBytes }
