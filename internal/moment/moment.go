// Package moment is how a point in an ensemble's history is written for
// people, as a zxid or a time: what wal-dump prints, restore takes back.
package moment

import (
	"errors"
	"strconv"
	"time"

	"zabd/wal/batch"
)

// ParseZxid reads a zxid or a session id: hexadecimal after 0x, else decimal.
func ParseZxid(text string) (batch.Zxid, error) {
	base := 10
	if len(text) > 2 && (text[:2] == "0x" || text[:2] == "0X") {
		text, base = text[2:], 16
	} else if signed, err := strconv.ParseInt(text, base, 64); err == nil {
		return batch.Zxid(signed), nil // Java prints half of all session ids as negative.
	}
	value, err := strconv.ParseUint(text, base, 64)
	if err != nil {
		return 0, errors.New("expected a number such as 0x100000002")
	}
	return batch.Zxid(value), nil
}

// ParseTime reads an RFC 3339 time, or a duration that counts back from now.
// It gives Unix milliseconds.
func ParseTime(text string) (int64, error) {
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return time.Now().Add(-ago).UnixMilli(), nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return 0, errors.New("expected a time with its zone, such as 2026-01-31T12:00:00Z, or how long ago, such as 10m")
	}
	return at.UnixMilli(), nil
}

// FormatTime writes Unix milliseconds in UTC.
func FormatTime(ms int64) string {
	return time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z")
}

// Into makes a flag's setter from a parser. The target stays nil unless the flag is given.
func Into[T any](target **T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		value, err := parse(text)
		*target = &value
		return err
	}
}
