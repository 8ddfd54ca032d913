package zkfile

import (
	"bufio"
	"hash/adler32"
	"io"
	"iter"

	"zabd/netio/wire"
)

// WriteSnapshot writes a plain snapshot that every release of ZooKeeper reads.
// It goes through nodes twice; they must come parents first.
func WriteSnapshot(w io.Writer, sessions []Session, nodes iter.Seq[Node]) error {
	sum := adler32.New()
	body := bufio.NewWriter(io.MultiWriter(w, sum)) // Keeps its first error for Flush.

	record := wire.AppendInt64(wire.AppendInt32([]byte(snapshotMagic), formatVersion), -1)
	record = wire.AppendInt32(record, int32(len(sessions)))
	for _, session := range sessions {
		record = wire.AppendInt32(wire.AppendInt64(record, session.ID), session.TimeoutMs)
	}
	record, keys := appendACLTable(record, nodes)
	_, _ = body.Write(record)

	for node := range nodes {
		record = wire.AppendACLs(record[:0], node.ACL)
		record = appendNode(record[:0], &node, keys[string(record)])
		_, _ = body.Write(record)
	}
	_, _ = body.Write(wire.AppendText(record[:0], endMark))
	if err := body.Flush(); err != nil {
		return err
	}
	_, err := w.Write(wire.AppendText(wire.AppendInt64(nil, int64(sum.Sum32())), endMark))
	return err
}

// appendACLTable also returns the key of each encoded list.
func appendACLTable(out []byte, nodes iter.Seq[Node]) ([]byte, map[string]int64) {
	keys := map[string]int64{}
	var table, list []byte
	for node := range nodes {
		list = wire.AppendACLs(list[:0], node.ACL)
		if _, known := keys[string(list)]; !known {
			key := int64(len(keys) + 1)
			keys[string(list)] = key
			table = append(wire.AppendInt64(table, key), list...)
		}
	}
	return append(wire.AppendInt32(out, int32(len(keys))), table...), keys
}

func appendNode(out []byte, n *Node, aclKey int64) []byte {
	path := n.Path
	if path == "/" {
		path = ""
	}
	out = wire.AppendBuffer(wire.AppendText(out, path), n.Data)
	for _, field := range [...]int64{aclKey, n.Czxid, n.Mzxid, n.Ctime, n.Mtime} {
		out = wire.AppendInt64(out, field)
	}
	for _, field := range [...]int32{n.Version, n.Creates, n.Aversion} {
		out = wire.AppendInt32(out, field)
	}
	return wire.AppendInt64(wire.AppendInt64(out, int64(n.Owner)), n.Pzxid)
}
