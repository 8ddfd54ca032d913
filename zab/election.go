package zab

import "slices"

func (n *Node) looking() bool { return n.leading == nil && n.following == nil }

// look ends the member's role. Its next Status tells its followers so.
func (n *Node) look(reason string) {
	n.leading, n.following = nil, nil
	n.attempt++
	n.deferCandidacyIfSlow()
	for _, p := range n.peers {
		p.follower, p.told = nil, nil
	}
	n.report(Event{Kind: EventLooking, Reason: reason})
}

func (n *Node) status() *Status {
	own := n.roster.getLastLogged()
	position := Position{Epoch: n.log.last.Epoch(), Zxid: n.log.last}
	if n.promise.Standing == Imported {
		position.Epoch = max(position.Epoch, n.promise.ImportedEpoch)
	}
	return &Status{
		Looking: n.looking(), Attempt: n.attempt,
		Standing: n.promise.Standing, AcceptedEpoch: n.promise.AcceptedEpoch,
		Position: position, History: n.log.outline(),
		Ensemble: own.Ensemble, Used: own.Ensemble != 0 && n.log.usedSince(own.Founded),
		Membership: n.roster.newest(), Listed: n.config.Listed,
		SupportedLevel: n.config.SupportedLevel, Level: own.Level, Epochs: own.Epochs, TreeLimitBytes: n.config.TreeLimitBytes,
	}
}

// bars reports whether the member with status s has committed history that
// keeps it out of other's ensemble.
func (s *Status) bars(other *Status) bool { return s.Used && s.Ensemble != other.Ensemble }

// standingFor is the standing of the member with status s in the eyes of a
// would-be leader. Once an ensemble is in service, only its own data counts.
func (s *Status) standingFor(leader *Status) Standing {
	foreign := leader.Ensemble != 0 && s.Ensemble != leader.Ensemble
	switch {
	case s.Standing < Imported || s.Standing == Sound && !foreign:
		return s.Standing
	case leader.Used:
		return Empty
	}
	return Imported // An ensemble that never served is only a provisional one.
}

// outranks reports whether leader would lose history by leading this member.
func (s *Status) outranks(leader *Status) bool {
	return s.standingFor(leader) >= Imported && (leader.Standing < Imported || s.Position.After(leader.Position))
}

// canElect reports whether the member with status s may vote for leader.
func (s *Status) canElect(leader *Status) bool {
	if s.Standing == Empty && leader.Standing == Empty && !includesVoters(leader.Listed, s.Listed) {
		return false // A voter that the founder does not wait for may hold an ensemble's data.
	}
	return !s.bars(leader) && !s.outranks(leader) && !s.divergesFrom(leader) && s.SupportedLevel >= leader.Level
}

// learnMembership takes the committed membership in a peer's status. Hearsay is
// left out: empty members would keep each other's alive after its source is gone.
func (n *Node) learnMembership(from ID, s *Status) {
	m := s.Membership
	if self := n.status(); m.Ensemble != s.Ensemble || s.divergesFrom(self) || self.divergesFrom(s) {
		m = Membership{}
	}
	n.roster.setReported(from, m)
}

func (n *Node) hearStatus(p *peer, s *Status) {
	p.status, p.statusAt, p.supportedLevel = s, n.now, s.SupportedLevel
	n.learnMembership(p.id, s)
	// A candidate that starts over at once sends no Status that says it is looking.
	if f := n.following; f != nil && f.leader == p.id && (s.Looking || s.Attempt != f.leaderAttempt) {
		n.look("the leader stepped down")
	}
	if !s.Looking {
		if s.SupportedLevel > LevelInitial && !s.Ballot.BacksYou {
			n.withdrawInvitation(p)
		}
		return
	}
	if !s.bars(n.status()) {
		n.highestEpoch = max(n.highestEpoch, s.AcceptedEpoch)
	}
	if n.leading != nil {
		n.invite(p)
	}
	if !n.looking() && p.follower == nil {
		n.sendRoleStatus(p)
	}
}

// mandate says on what grounds a set of members can elect a leader.
type mandate uint8

const (
	noMandate mandate = iota
	// byQuorum is the ordinary case: a quorum of Sound voters.
	byQuorum
	// byConsent covers founding, imports, and the round that every voter
	// answers. It vouches for all who take part, whatever their standing.
	byConsent
)

// mandate judges whether the member with status self can be elected by the
// peers for which answer gives a status.
func (n *Node) mandate(self *Status, answer func(*peer) *Status) mandate {
	supporter := func(id ID) *Status {
		if id == n.config.Self {
			return self
		}
		if p := n.peer(id); p != nil {
			if s := answer(p); s != nil && s.canElect(self) {
				return s
			}
		}
		return nil
	}
	has := func(standings ...Standing) func(ID) bool {
		return func(id ID) bool {
			s := supporter(id)
			return s != nil && slices.Contains(standings, s.standingFor(self))
		}
	}
	if !n.roster.votes(n.config.Self) || self.Standing != Sound && !n.mayFound(self) {
		return noMandate
	}
	switch {
	case self.Standing == Sound && n.roster.hasQuorum(has(Sound)):
		return byQuorum
	case n.roster.hasQuorum(has(Sound, Imported)), n.config.Bootstrap && self.Standing == Empty && n.roster.hasQuorum(has(Empty)):
		return byConsent
	case n.roster.anyVoter(func(id ID) bool { return supporter(id) == nil }):
		return noMandate
	}
	// Every voter answers, so the best history is here, unless a majority that
	// may have held a write has lost its data.
	majorityLost := slices.ContainsFunc(n.roster.inForce, func(m Membership) bool {
		return m.HasQuorum(has(Empty, Damaged))
	})
	served := n.roster.anyVoter(has(Damaged)) || n.roster.anyVoter(func(id ID) bool { return supporter(id).Used })
	if majorityLost && served {
		return noMandate
	}
	return byConsent
}

// mayFound reports whether a member that is not Sound could start an ensemble:
// it has lost nothing that it knows of, and sees no sign of data that it lacks.
func (n *Node) mayFound(self *Status) bool {
	fresh := self.Standing == Imported && !self.Used || self.Standing == Empty && self.Position.Zxid == 0
	return fresh && n.roster.newest().Ensemble == 0 && len(n.announcers) == 0 &&
		!slices.ContainsFunc(n.peers, func(p *peer) bool { return p.status != nil && p.status.preventsBootstrap(self) })
}

// preventsBootstrap reports whether the member with status s shows that an
// ensemble exists whose data founder lacks.
func (s *Status) preventsBootstrap(founder *Status) bool {
	return s.Used || s.Standing == Damaged || s.Membership.Ensemble != 0 ||
		founder.Standing == Empty && (s.Standing != Empty || s.History[0] > 0)
}

func (p *peer) lookingStatus() *Status {
	if p.status == nil || !p.status.Looking {
		return nil
	}
	return p.status
}

// withBallot gives the status of the looking peers whose ballot passes test.
func withBallot(test func(Ballot) bool) func(*peer) *Status {
	return func(p *peer) *Status {
		if s := p.lookingStatus(); s != nil && test(s.Ballot) {
			return s
		}
		return nil
	}
}

func (n *Node) flushElection() {
	if n.disk.installing {
		return // Its position is about to change.
	}
	self := n.status()
	hearsUs := withBallot(func(b Ballot) bool { return b.HearsYou })
	willing := !n.retired && !n.isClaimed() && n.now >= n.asideUntil && (self.Standing == Sound || !n.isBootstrapDelayed())
	viable := willing && !n.diskStalledFor(n.config.SilenceTicks) && n.mandate(self, hearsUs) != noMandate

	var best *Status
	var bestID ID
	if viable {
		best, bestID = self, n.config.Self
	}
	for _, p := range n.peers {
		s := hearsUs(p)
		if s == nil || !s.Ballot.Viable || !self.canElect(s) || s.Ensemble == 0 && len(n.announcers) > 0 {
			continue
		}
		if best == nil || s.Position.After(best.Position) || s.Position == best.Position && p.id > bestID {
			best, bestID = s, p.id
		}
	}

	if best == self && n.mandate(self, withBallot(func(b Ballot) bool { return b.BacksYou })) != noMandate {
		n.standForLeader(self)
		return
	}
	// A vote that can never be saved would elect the same candidate again and again,
	// and keep it from voting for a better one.
	canVote := !n.diskStalledFor(n.stallTicks())
	for _, p := range n.peers {
		ballot := Ballot{HearsYou: canVote && p.lookingStatus() != nil, Viable: viable, BacksYou: canVote && best != nil && bestID == p.id}
		if p.told == nil || *p.told != ballot {
			s := *self
			s.Ballot, p.told = ballot, &ballot
			n.send(p.id, Message{Kind: KindStatus, Status: &s})
		}
	}
}

// stopLooking withdraws the member's ballots, so that nobody builds on them.
func (n *Node) stopLooking() {
	for _, p := range n.peers {
		n.sendRoleStatus(p)
	}
}

// sendRoleStatus sends the Status of a member that is not looking.
func (n *Node) sendRoleStatus(p *peer) {
	s := n.status()
	s.Ballot.BacksYou = n.following != nil && n.following.leader == p.id
	n.send(p.id, Message{Kind: KindStatus, Status: s})
}
