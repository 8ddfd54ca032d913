package load

import (
	"bytes"
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"zabd/bench/client"
	"zabd/netio/wire"
)

// The scripts here are of operations that take several round trips.

const eventWait = time.Minute

// fanOut changes a znode and waits until every watcher has been told and has
// read it again, which also sets its next watch.
var fanOut = script{
	setup: func(ctx context.Context, s *session) (err error) {
		watch := client.GetData(s.path(0), true)
		s.watchers, err = s.target.DialMany(ctx, s.Watchers, 0, func(_ int, c *client.Conn) error {
			_, err := c.Call(watch)
			return err
		})
		return err
	},
	act: func(s *session) error {
		node, value := s.path(0), s.value(s.sent)
		s.payloadBytes += len(value)
		if _, err := s.conn.Call(client.SetData(node, value, int32(s.sent))); err != nil {
			return err
		}
		for _, c := range s.watchers {
			if _, err := c.NextEvent(eventWait); err != nil {
				return err
			}
			c.Send(client.GetData(node, true))
			if err := c.Flush(); err != nil {
				return err
			}
		}
		for _, c := range s.watchers {
			if reply, err := nextReply(c, wire.OpGetData); err != nil {
				return err
			} else if !bytes.Equal(reply.Data, value) {
				return errors.New("a watcher was told of a change and then read an older value")
			}
		}
		return nil
	},
}

// lock is ZooKeeper's recipe, on the first session's directory.
var lock = script{
	keyless: true,
	act: func(s *session) error {
		dir := s.sessions[0].dir
		ticket, err := s.conn.Call(client.Create(dir+"/lock-", nil, s.acl, wire.ModeEphemeralSequential))
		if err != nil {
			return err
		}
		if err := awaitLock(s.conn, ticket.Path); err != nil {
			return err
		}
		if before := s.holder.Swap(&ticket.Path); before != nil && *before >= ticket.Path {
			return errors.New("the lock was granted out of order")
		}
		_, err = s.conn.Call(client.Delete(ticket.Path, wire.AnyVersion))
		return err
	},
	verify: func(_ context.Context, s *session, c *client.Conn) error {
		if s.index > 0 {
			return nil
		}
		tickets := 0
		for _, contender := range s.sessions {
			tickets += contender.done
		}
		return verifyChildren(c, s.dir, s.Keys+tickets, tickets)
	},
}

func awaitLock(c *client.Conn, ticket string) error {
	dir, name := path.Split(ticket)
	for {
		listing, err := c.Call(client.GetChildren(path.Clean(dir), false))
		if err != nil {
			return err
		}
		ahead := slices.DeleteFunc(listing.Children, func(other string) bool { return other >= name })
		if len(ahead) == 0 {
			return nil
		}
		if _, err = c.Call(client.GetData(dir+slices.Max(ahead), true)); err == nil {
			_, err = c.NextEvent(eventWait)
		}
		if err != nil && !errors.Is(err, wire.NoNode) {
			return err
		}
	}
}

// sessionChurn reuses one name, which works only if each close removed it.
var sessionChurn = script{
	keyless: true,
	act: func(s *session) error {
		c, err := s.target.Dial(context.Background(), s.index, client.Options{})
		if err != nil {
			return err
		}
		_, err = c.Call(client.Create(s.path(s.Keys), nil, s.acl, wire.ModeEphemeral))
		return errors.Join(err, c.CloseSession())
	},
	verify: func(_ context.Context, s *session, c *client.Conn) error {
		return verifyChildren(c, s.dir, s.Keys+s.done, s.done)
	},
}
