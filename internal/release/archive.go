package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"path"
	"time"
)

// archiveTime dates every entry, so that the same source gives the same bytes.
var archiveTime = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

type file struct {
	path    string
	mode    int64
	content []byte
}

func under(dir string, files []file) (moved []file) {
	for _, f := range files {
		moved = append(moved, file{path.Join(dir, f.path), f.mode, f.content})
	}
	return moved
}

// tarball packs files as root's, each after the directories above it.
func tarball(files []file) ([]byte, error) {
	var out bytes.Buffer
	compressor := gzip.NewWriter(&out)
	w := tar.NewWriter(compressor)
	add := func(kind byte, f file) error {
		header := tar.Header{
			Typeflag: kind, Name: "./" + f.path, Mode: f.mode, Size: int64(len(f.content)),
			ModTime: archiveTime, Uname: "root", Gname: "root",
		}
		if err := w.WriteHeader(&header); err != nil {
			return err
		}
		_, err := w.Write(f.content)
		return err
	}
	var err error
	added := map[string]bool{}
	for _, f := range files {
		for i, c := range f.path {
			if dir := f.path[:i+1]; c == '/' && !added[dir] {
				added[dir] = true
				err = errors.Join(err, add(tar.TypeDir, file{path: dir, mode: 0o755}))
			}
		}
		err = errors.Join(err, add(tar.TypeReg, f))
	}
	err = errors.Join(err, w.Close(), compressor.Close())
	return out.Bytes(), err
}
