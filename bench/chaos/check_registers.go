package chaos

import (
	"math"
	"time"

	"github.com/anishathalye/porcupine"

	"zabd/netio/wire"
)

// searchTimeMax bounds the search for an order of one register's history.
const searchTimeMax = 20 * time.Second

// checkLinearizable: writes and reads behind a sync happen at one instant
// between request and reply. Other reads may lag, but show only what was written.
func checkLinearizable(h History, complain complain) {
	for _, register := range h.only(KindWrite, KindSyncRead, KindRead, KindWatch).byPath() {
		checkOneValuePerVersion(register, complain)
		switch porcupine.CheckOperationsTimeout(registerModel, operationsOf(register), searchTimeMax) {
		case porcupine.Illegal:
			complain("no order explains the writes and synced reads of " + register[0].Path)
		case porcupine.Unknown:
			complain("the search for an order ran out of time on " + register[0].Path)
			return
		}
	}
}

func operationsOf(register History) []porcupine.Operation {
	var operations []porcupine.Operation
	for _, r := range register {
		operation := porcupine.Operation{Input: r, Call: int64(r.Call), Return: int64(r.Return)}
		switch {
		case r.Kind == KindWrite && r.Lost:
			// It may happen at any later time. Not happening is happening last.
			operation.Return = math.MaxInt64
		case r.Kind == KindWrite && r.Code == wire.BadVersion:
		case r.Kind == KindRead || r.Kind == KindWatch || !r.succeeded():
			continue
		}
		operations = append(operations, operation)
	}
	return operations
}

type registerState struct {
	value   int64
	version int32
}

var registerModel = porcupine.Model{
	Init: func() any { return registerState{} },
	Step: func(state, input, _ any) (bool, any) { return state.(registerState).step(input.(*Record)) },
}

func (s registerState) step(r *Record) (possible bool, next registerState) {
	if r.Kind == KindSyncRead {
		return s == registerState{r.Value, r.Version}, s
	}
	if r.Expect != wire.AnyVersion && r.Expect != s.version {
		return r.Lost || r.Code == wire.BadVersion, s
	}
	next = registerState{r.Value, s.version + 1}
	return r.Lost || r.Code == wire.OK && r.Version == next.version, next
}

// checkOneValuePerVersion catches a plain read of a write that never committed.
func checkOneValuePerVersion(register History, complain complain) {
	mayExist := map[int64]bool{0: true}
	for _, write := range register.only(KindWrite) {
		mayExist[write.Value] = write.Code == wire.OK
	}
	byVersion, byValue := map[int32]*Record{}, map[int64]*Record{}
	for _, r := range register {
		if !r.succeeded() {
			continue
		}
		if !mayExist[r.Value] {
			complain("a read shows a value that was never written", r)
		}
		if other := byVersion[r.Version]; other != nil && other.Value != r.Value {
			complain("one version has two values", other, r)
		}
		if other := byValue[r.Value]; other != nil && other.Version != r.Version {
			complain("one write made two versions", other, r)
		}
		byVersion[r.Version], byValue[r.Value] = r, r
	}
}
