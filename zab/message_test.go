package zab

import (
	"reflect"
	"slices"
	"testing"

	"zabd/netio/wire"
	"zabd/wal/batch"
)

func sampleMessages() []Message {
	status := soundNode().status()
	status.Listed, status.Ballot = []Member{{ID: 9, Observer: true, Address: "host:1:2"}}, Ballot{HearsYou: true, BacksYou: true}
	change := new(batch.Sealer).Seal(batch.Contents{Prev: 1, First: 2, Count: 3, Membership: three.Encode(), Payload: []byte("txns")})
	return []Message{
		{Kind: KindStatus, Epoch: 4, Status: status},
		{Kind: KindPropose, Epoch: 4, Commit: 1, Batch: change},
		{Kind: KindAck, Flag: true, Number: 8, Zxid: 9},
		{Kind: KindRelay, Data: []byte("relayed")},
		{Kind: KindStatus, Status: &Status{History: status.History, SupportedLevel: LevelLatest, TreeLimitBytes: 5 << 30}},
	}
}

func frameOf(m Message) []byte {
	frame, _ := wire.CutFrame(slices.Concat(m.Frame(nil)))
	return frame
}

func TestMessagesSurviveTheWire(t *testing.T) {
	for _, m := range sampleMessages() {
		if got, err := DecodeMessage(frameOf(m)); err != nil || !reflect.DeepEqual(got, m) {
			t.Errorf("sent %+v, got %+v, %v", m, got, err)
		}
	}
}

func TestHazardShortMessageIsAnError(t *testing.T) {
	for _, m := range sampleMessages()[:3] {
		frame := frameOf(m)
		for size := range frame {
			if _, err := DecodeMessage(frame[:size]); err == nil {
				t.Errorf("%d of the %d bytes of a message of kind %d decode", size, len(frame), m.Kind)
			}
		}
	}
}

func FuzzDecodeMessage(f *testing.F) {
	for _, m := range sampleMessages() {
		f.Add(frameOf(m))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		m, err := DecodeMessage(frame)
		if err != nil {
			return
		}
		if again, err := DecodeMessage(frameOf(m)); err != nil || !reflect.DeepEqual(again, m) {
			t.Fatalf("%+v came back as %+v, %v", m, again, err)
		}
		n := soundNode()
		n.Step(2, &m)
		sent(n)
	})
}
