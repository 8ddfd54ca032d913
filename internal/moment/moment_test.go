package moment

import (
	"testing"
	"time"

	"zabd/wal/batch"
)

func TestParseZxid(t *testing.T) {
	for text, want := range map[string]batch.Zxid{"0x10": 16, "010": 10, "0xffffffffffffffff": 1<<64 - 1, "-1": 1<<64 - 1} {
		if got, err := ParseZxid(text); got != want || err != nil {
			t.Errorf("%s reads as %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "0x", "a41", "0x-1", "1 "} {
		if _, err := ParseZxid(text); err == nil {
			t.Errorf("%q passed", text)
		}
	}
}

func TestParseTime(t *testing.T) {
	const ms = 1769860800123
	if got, err := ParseTime(FormatTime(ms)); got != ms {
		t.Errorf("%s reads as %d, %v", FormatTime(ms), got, err)
	}
	before := time.Now().Add(-time.Hour).UnixMilli()
	if got, err := ParseTime("1h"); got < before || got > time.Now().Add(-time.Hour).UnixMilli() {
		t.Errorf("1h reads as %d, %v", got, err)
	}
	if _, err := ParseTime("2026-01-31T12:00:00"); err == nil {
		t.Error("a time without a zone passed")
	}
}
