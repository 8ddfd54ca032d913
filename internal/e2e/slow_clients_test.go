package e2e

import (
	"fmt"
	"testing"
	"time"

	"zabd/bench/client"
	"zabd/internal/testenv"
)

func TestCongestedConnection_KeepsItsSessionWhileItPings(t *testing.T) {
	t.Parallel()
	const timeout = 3 * time.Second
	m := startLimited(t, "minSessionTimeout=1000")
	holder := openSessionWith(t, m, client.Options{Timeout: timeout})
	mustCall(t, holder, ephemeral("/lock"))
	mustCall(t, holder, persistent("/large", noise(1_000_000)))
	for range 40 {
		holder.Send(client.GetData("/large", false))
	}
	noError(t, holder.Flush())
	time.Sleep(3 * timeout)
	mustCall(t, openSession(t, m), client.Exists("/lock", false))
}

func TestCongestedConnection_IsFreedWhenItsClientCloses(t *testing.T) {
	t.Parallel()
	m := startLimited(t, "maxSessionTimeout=3600000")
	conn := openSessionWith(t, m, client.Options{Timeout: time.Hour})
	mustCall(t, conn, persistent("/large", noise(1_000_000)))
	for range 1000 { // More than the first two buffers of the connection's reader hold.
		conn.Send(client.GetData("/large", false))
	}
	noError(t, conn.Flush())
	_, err := conn.Next()
	noError(t, err)
	conn.Close()
	testenv.Eventually(t, func() error {
		if count := mntrValue(t, m, "zk_num_alive_connections"); count != 0 {
			return fmt.Errorf("%d connections are open", count)
		}
		return nil
	})
}
