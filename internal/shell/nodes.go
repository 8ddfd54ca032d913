package shell

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"zabd/netio/wire"
)

// requestsInFlight is how many requests a walk of a subtree keeps going.
const requestsInFlight = 64

// absolute adds the chroot. A malformed path stays so, for the library to refuse.
func (s *Session) absolute(path string) string {
	switch {
	case !strings.HasPrefix(path, "/"):
		return path
	case path == "/" && s.chroot != "":
		return s.chroot
	default:
		return s.chroot + path
	}
}

func child(parent, name string) string { return strings.TrimSuffix(parent, "/") + "/" + name }

// Get gives a node's data.
func (s *Session) Get(path string) ([]byte, error) {
	data, _, err := s.conn.Get(s.absolute(path))
	return data, explain("get", path, err)
}

// Set replaces a node's data, if version is -1 or the node's own.
func (s *Session) Set(path string, data []byte, version int32) error {
	_, err := s.conn.Set(s.absolute(path), data, version)
	return explain("set", path, err)
}

// Children gives the names of a node's children, sorted.
func (s *Session) Children(path string) ([]string, error) {
	names, _, err := s.conn.Children(s.absolute(path))
	slices.Sort(names)
	return names, explain("list", path, err)
}

// Subtree gives a node's path and those of all below it, each parent just before its children.
func (s *Session) Subtree(path string) ([]string, error) {
	levels, err := s.levels(path)
	paths := slices.Concat(levels...)
	slices.SortFunc(paths, comparePaths)
	return paths, err
}

// comparePaths sorts the slash before every other byte.
func comparePaths(a, b string) int {
	i := 0
	for i < len(a) && i < len(b) && a[i] == b[i] {
		i++
	}
	switch {
	case i == len(a) || i == len(b):
		return len(a) - len(b)
	case a[i] == '/':
		return -1
	case b[i] == '/':
		return 1
	default:
		return int(a[i]) - int(b[i])
	}
}

// levels lists a subtree depth by depth. A node that vanishes meanwhile has no children.
func (s *Session) levels(root string) ([][]string, error) {
	var levels [][]string
	for level := []string{root}; len(level) > 0; {
		levels = append(levels, level)
		below := make([][]string, len(level))
		err := forEach(level, func(i int, path string) error {
			names, _, err := s.conn.Children(s.absolute(path))
			if errors.Is(err, zk.ErrNoNode) && path != root {
				return nil
			}
			for _, name := range names {
				below[i] = append(below[i], child(path, name))
			}
			return explain("list", path, err)
		})
		if err != nil {
			return nil, err
		}
		level = slices.Concat(below...)
	}
	return levels, nil
}

func forEach(paths []string, visit func(i int, path string) error) error {
	var group errgroup.Group
	group.SetLimit(requestsInFlight)
	for i, path := range paths {
		group.Go(func() error { return visit(i, path) })
	}
	return group.Wait()
}

// Creation says what kind of node to make.
type Creation struct {
	Ephemeral, Sequential, Container bool
	TTL                              time.Duration
	// Parents makes the missing ancestors too: empty, persistent, with the same ACL.
	Parents bool
	// ACL holds scheme:id:permissions entries.
	ACL []string
}

// Create makes a node and gives its path, which for a sequential one has a suffix.
func (s *Session) Create(path string, data []byte, how Creation) (string, error) {
	acl, err := parseACL(how.ACL)
	if err != nil {
		return "", err
	}
	made, err := s.create(s.absolute(path), data, how, acl)
	if errors.Is(err, zk.ErrNoNode) && how.Parents {
		if err = s.createParents(s.absolute(path), acl); err == nil {
			made, err = s.create(s.absolute(path), data, how, acl)
		}
	}
	if errors.Is(err, zk.ErrNoNode) {
		return "", fmt.Errorf("cannot create %s: its parent does not exist; create -p makes parents too", Escape(path))
	}
	return child("/", strings.TrimPrefix(strings.TrimPrefix(made, s.chroot), "/")), explain("create", path, err)
}

func (s *Session) create(path string, data []byte, how Creation, acl []zk.ACL) (string, error) {
	mode := func(plain, sequential wire.CreateMode) int32 {
		if how.Sequential {
			return int32(sequential)
		}
		return int32(plain)
	}
	switch {
	case how.Container:
		return s.conn.CreateContainer(path, data, zk.FlagContainer, acl)
	case how.TTL != 0:
		return s.conn.CreateTTL(path, data, mode(wire.ModeTTL, wire.ModeTTLSequential), acl, how.TTL)
	case how.Ephemeral:
		return s.conn.Create(path, data, mode(wire.ModeEphemeral, wire.ModeEphemeralSequential), acl)
	default:
		return s.conn.Create(path, data, mode(wire.ModePersistent, wire.ModeSequential), acl)
	}
}

func (s *Session) createParents(path string, acl []zk.ACL) error {
	for end := 1; end < len(path); end++ {
		if path[end] != '/' {
			continue
		}
		// To create what exists needs a right on its parent, which we may lack.
		exists, _, err := s.conn.Exists(path[:end])
		if exists && (err == nil || errors.Is(err, zk.ErrNoAuth)) {
			continue
		}
		if _, err := s.conn.Create(path[:end], []byte{}, zk.FlagPersistent, acl); err != nil && !errors.Is(err, zk.ErrNodeExists) {
			return err
		}
	}
	return nil
}

// Removal says how much to delete.
type Removal struct {
	// Version is -1 or the one that the node must have.
	Version   int32
	Recursive bool
	// MissingOK makes a node that does not exist count as deleted.
	MissingOK bool
}

// Remove deletes a node. A subtree goes bottom up, and not in one transaction.
func (s *Session) Remove(path string, how Removal) error {
	full := s.absolute(path)
	if slices.Contains([]string{"/", "/zookeeper", "/zookeeper/quota", "/zookeeper/config"}, full) {
		return fmt.Errorf("cannot delete %s: it is built in", path)
	}
	err := s.conn.Delete(full, how.Version)
	if errors.Is(err, zk.ErrNotEmpty) && how.Recursive {
		return s.removeSubtree(path)
	}
	if errors.Is(err, zk.ErrNoNode) && how.MissingOK {
		return nil
	}
	return explain("delete", path, err)
}

func (s *Session) removeSubtree(root string) error {
	levels, err := s.levels(root)
	for i := len(levels) - 1; i >= 0 && err == nil; i-- {
		err = forEach(levels[i], func(_ int, path string) error {
			if err := s.conn.Delete(s.absolute(path), wire.AnyVersion); !errors.Is(err, zk.ErrNoNode) {
				return explain("delete", path, err)
			}
			return nil
		})
	}
	return err
}

// Stat is a node's metadata, under zkCli.sh's names. Zxids and session ids are
// hexadecimal text, because JSON's numbers lose their low digits.
type Stat struct {
	Czxid          string    `json:"cZxid"`
	Ctime          time.Time `json:"ctime"`
	Mzxid          string    `json:"mZxid"`
	Mtime          time.Time `json:"mtime"`
	Pzxid          string    `json:"pZxid"`
	Cversion       int32     `json:"cversion"`
	DataVersion    int32     `json:"dataVersion"`
	ACLVersion     int32     `json:"aclVersion"`
	EphemeralOwner string    `json:"ephemeralOwner"`
	DataLength     int32     `json:"dataLength"`
	NumChildren    int32     `json:"numChildren"`
	ACL            []string  `json:"acl"`
}

// Stat gives a node's metadata and ACL.
func (s *Session) Stat(path string) (Stat, error) {
	acl, raw, err := s.conn.GetACL(s.absolute(path))
	if err != nil {
		return Stat{}, explain("stat", path, err)
	}
	hex := func(n int64) string { return fmt.Sprintf("%#x", uint64(n)) }
	stat := Stat{
		Czxid: hex(raw.Czxid), Ctime: time.UnixMilli(raw.Ctime).UTC(),
		Mzxid: hex(raw.Mzxid), Mtime: time.UnixMilli(raw.Mtime).UTC(), Pzxid: hex(raw.Pzxid),
		Cversion: raw.Cversion, DataVersion: raw.Version, ACLVersion: raw.Aversion,
		EphemeralOwner: hex(raw.EphemeralOwner), DataLength: raw.DataLength, NumChildren: raw.NumChildren,
	}
	for _, entry := range acl {
		stat.ACL = append(stat.ACL, formatACL(entry))
	}
	return stat, nil
}
