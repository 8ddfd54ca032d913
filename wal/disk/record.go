package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
)

// A record file is the CRC32C of all that follows, a version, and the contents.
const (
	recordVersion     = 1
	recordHeaderBytes = 5
)

// Castagnoli is the table of every checksum on disk.
var Castagnoli = crc32.MakeTable(crc32.Castagnoli)

// WriteRecord atomically and durably replaces a small checksummed file.
func (d Dir) WriteRecord(name string, contents []byte) error {
	record := append([]byte{0, 0, 0, 0, recordVersion}, contents...)
	binary.BigEndian.PutUint32(record, crc32.Checksum(record[4:], Castagnoli))
	return d.Replace(name, func(w io.Writer) error {
		_, err := w.Write(record)
		return err
	})
}

// ReadRecord gives the contents that WriteRecord stored, if there is such a file.
func (d Dir) ReadRecord(name string) (contents []byte, found bool, err error) {
	record, err := os.ReadFile(d.Join(name))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, false, nil
	case err != nil:
		return nil, false, err
	case len(record) < recordHeaderBytes || binary.BigEndian.Uint32(record) != crc32.Checksum(record[4:], Castagnoli):
		return nil, false, Damagef(d.Join(name), "its checksum does not match")
	case record[4] != recordVersion:
		return nil, false, fmt.Errorf("%s: %w", d.Join(name), WrongVersion(record[4], recordVersion))
	}
	return record[recordHeaderBytes:], true, nil
}
