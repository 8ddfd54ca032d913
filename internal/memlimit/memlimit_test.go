package memlimit

import (
	"errors"
	"io/fs"
	"testing"
)

func TestFindLowest_SkipsAbsentAndUnreadableLimits(t *testing.T) {
	newSource := func(bytes int64, name string, err error) func() (Limit, error) {
		return func() (Limit, error) { return Limit{Bytes: bytes, Source: name}, err }
	}
	limit, err := findLowest(newSource(900, "high", nil), newSource(1, "unreadable", fs.ErrPermission),
		newSource(500, "low", nil), newSource(0, "absent", nil), newSource(700, "middle", nil))
	if limit != (Limit{Bytes: 500, Source: "low"}) || !errors.Is(err, fs.ErrPermission) {
		t.Errorf("got %+v and error %v", limit, err)
	}
}
