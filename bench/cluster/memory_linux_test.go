package cluster

import (
	"context"
	"fmt"
	"os/exec"
	"testing"
	"time"
)

func TestLimitMemory_FailsAnAllocationOverTheLimit(t *testing.T) {
	for limitBytes, expectSuccess := range map[int64]bool{16 << 20: false, 64 << 20: true} {
		command := LimitMemory(limitBytes, "dd", "if=/dev/zero", "of=/dev/null", "bs=32M", "count=1")
		if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); (err == nil) != expectSuccess {
			t.Errorf("a 32 MiB buffer under a limit of %d bytes: error %v, output %q", limitBytes, err, output)
		}
	}
}

func TestGetMemoryUsage_ReportsPeakUntilReset(t *testing.T) {
	const valueBytes = 32 << 20
	script := fmt.Sprintf(`value=$(head -c %d /dev/zero | tr '\0' x); unset value; kill -STOP $$`, valueBytes)
	m := newTestCluster(t, Options{Standalone: true, Server: Server{Command: []string{"bash", "-c", script}}}).Members[0]
	if err := m.Start(); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	defer context.AfterFunc(ctx, m.Kill)()
	if err := awaitStop(m.Pid()); err != nil {
		t.Fatal(err)
	}
	if usage, err := m.GetMemoryUsage(); err != nil || usage.PeakResidentBytes < valueBytes || usage.ResidentBytes >= valueBytes {
		t.Fatalf("got %+v and error %v, expected only the peak to be over %d bytes", usage, err, valueBytes)
	}
	if err := m.ResetPeakMemory(); err != nil {
		t.Fatal(err)
	}
	if usage, err := m.GetMemoryUsage(); err != nil || usage.PeakResidentBytes >= valueBytes {
		t.Errorf("after the reset: got %+v and error %v, expected a peak below %d bytes", usage, err, valueBytes)
	}
}
