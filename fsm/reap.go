package fsm

// containerGraceMs is how long an emptied container stays. Clients that use
// one as the parent of a lock would otherwise have to remake it at each turn.
const containerGraceMs = 2000

// dueNode is an entry of State.reaping, a binary heap with the earliest first.
// Every member keeps one, so that any can lead. It is not container/heap, which
// would allocate for each entry.
type dueNode struct {
	dueMs int64
	id    nodeID
}

// schedule brings a slot's place in the reaping heap up to date.
func (s *State) schedule(id nodeID) {
	if x := s.extraOf(id); x.kind >= Container {
		s.reschedule(id, x)
	}
}

func (s *State) reschedule(id nodeID, x *extra) {
	dueMs, reapable := s.dueMs(s.node(id), x)
	switch {
	case !reapable:
		s.unschedule(x)
	case x.reapingAt == 0:
		s.reaping = append(s.reaping, dueNode{})
		s.sift(len(s.reaping)-1, dueNode{dueMs, id})
	default:
		s.sift(int(x.reapingAt-1), dueNode{dueMs, id})
	}
}

func (s *State) dueMs(n *node, x *extra) (dueMs int64, reapable bool) {
	switch {
	case !n.exists() || x.children > 0:
		return 0, false
	case x.kind == TTL:
		return n.getMtime(x) + x.tenure + 1, true
	case x.creates > 0:
		return x.emptiedMs + containerGraceMs, true
	default:
		return n.getMtime(x) + s.options.NeverUsedContainerMs + 1, s.options.NeverUsedContainerMs > 0
	}
}

func (s *State) unschedule(x *extra) {
	if x.reapingAt == 0 {
		return
	}
	at, last := int(x.reapingAt-1), len(s.reaping)-1
	moved := s.reaping[last]
	s.reaping, x.reapingAt = s.reaping[:last], 0
	if at < last {
		s.sift(at, moved)
	}
}

// sift puts entry into the heap, starting from the hole at the given place.
func (s *State) sift(at int, entry dueNode) {
	heap := s.reaping
	for at > 0 && entry.dueMs < heap[(at-1)/2].dueMs {
		s.place(at, heap[(at-1)/2])
		at = (at - 1) / 2
	}
	for child := 2*at + 1; child < len(heap); child = 2*at + 1 {
		if child+1 < len(heap) && heap[child+1].dueMs < heap[child].dueMs {
			child++
		}
		if entry.dueMs <= heap[child].dueMs {
			break
		}
		s.place(at, heap[child])
		at = child
	}
	s.place(at, entry)
}

func (s *State) place(at int, entry dueNode) {
	s.reaping[at] = entry
	s.extraOf(entry.id).reapingAt = uint32(at + 1)
}
