package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"zabd/bench/cluster"
	"zabd/internal/testenv"
)

const (
	deployDir = "../../docs/deploy/"
	// adminToken is what adminCall sends.
	adminToken = "0123456789abcdef"
)

// adminCall makes an HTTP request, and fails unless the status is 200.
func adminCall(method, address, path string) (string, error) {
	request, err := http.NewRequest(method, "http://"+address+path, nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer "+adminToken)
	response, err := (&http.Client{Timeout: testenv.Patience}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, body)
	}
	return string(body), err
}

func adminGet(t *testing.T, address, path string) string {
	t.Helper()
	body, err := adminCall(http.MethodGet, address, path)
	if err != nil {
		t.Fatal(err)
	}
	return body
}

// giveSomethingToShow leaves a member with a session, an ephemeral and a watch.
func giveSomethingToShow(t *testing.T, m *cluster.Member) {
	t.Helper()
	conn, _, err := zk.Connect([]string{m.Addr}, 30*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	if _, err := conn.Create("/shown", []byte("x"), zk.FlagEphemeral, zk.WorldACL(zk.PermAll)); err != nil {
		t.Fatal(err)
	}
	if _, _, _, err := conn.GetW("/shown"); err != nil {
		t.Fatal(err)
	}
}

func TestAdminWordsHaveZooKeepersShapes(t *testing.T) {
	zooKeeper := testenv.StartCluster(t, cluster.Options{Standalone: true, Server: testenv.ZooKeeper(t)}).Members[0]
	zabd := testenv.StartCluster(t, cluster.Options{Standalone: true}).Members[0]
	giveSomethingToShow(t, zooKeeper)
	giveSomethingToShow(t, zabd)

	// What differs from run to run: text after these labels, numbers, and the asker's own connection.
	varying := regexp.MustCompile(`(?m)(?:version:|Dir=).*|0x[0-9a-f]+|-?[0-9.]+|lop=\w+`)
	asker := regexp.MustCompile(`(?m)^ /.*sent=\d+\)\n`)
	shape := func(m *cluster.Member, word string) string {
		answer, err := m.Word(word)
		if err != nil {
			t.Fatal(err)
		}
		return varying.ReplaceAllString(asker.ReplaceAllString(answer, ""), "#")
	}
	for _, word := range strings.Fields("ruok isro srvr stat cons conf dirs wchs wchc wchp gtmk srst crst") {
		if got, want := shape(zabd, word), shape(zooKeeper, word); got != want {
			t.Errorf("%s has the shape\n%s\nand ZooKeeper's is\n%s", word, got, want)
		}
	}

	theirs, err := zooKeeper.Metrics()
	if err != nil {
		t.Fatal(err)
	}
	ours, err := zabd.Metrics()
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range strings.Fields("server_state znode_count watch_count ephemerals_count global_sessions") {
		if got, want := ours["zk_"+key], theirs["zk_"+key]; got != want {
			t.Errorf("%s is %q, and ZooKeeper's is %q", key, got, want)
		}
	}
	maps.DeleteFunc(ours, func(key, _ string) bool { return theirs[key] != "" })
	const own = "zk_digest zk_elections_total zk_feature_level zk_last_zxid zk_server_id zk_supported_feature_level zk_syncs_diff_total zk_syncs_snap_total zk_syncs_trunc_total zk_tree_bytes zk_tree_limit_bytes"
	if got := strings.Join(slices.Sorted(maps.Keys(ours)), " "); got != own {
		t.Errorf("the keys of mntr that ZooKeeper lacks are %s", got)
	}
}

func TestAdminFollowsAnEnsemble(t *testing.T) {
	c := testenv.StartCluster(t, cluster.Options{Voters: 3, AdminServer: true, Config: []string{"zabd.adminTokenFile=" + writeTemp(t, "token", adminToken)}})
	first := testenv.Leader(t, c.Members...)
	giveSomethingToShow(t, first)
	status := func() (string, error) {
		output, err := exec.Command(testenv.Binary(t, "zabd"), "status", "--servers", c.ConnectString()).CombinedOutput()
		return string(output), err
	}
	testenv.Eventually(t, func() error {
		table, err := status()
		caughtUp := regexp.MustCompile(`(?m) (leader|follower) +\d+ +0x\w+ +0 +1 `)
		if err != nil || len(caughtUp.FindAllString(table, -1)) != 3 {
			return fmt.Errorf("want three members without lag, and one session: %w\n%s", err, table)
		}
		return nil
	})
	if watches := adminGet(t, first.AdminAddr, "/commands/wchp"); !strings.Contains(watches, `"/shown"`) {
		t.Errorf("the watch is not in %s", watches)
	}
	if dump := adminGet(t, c.Except(first)[0].AdminAddr, "/commands/dump"); !strings.Contains(dump, `"/shown"`) {
		t.Errorf("the ephemeral is not in %s", dump)
	}
	scrape := adminGet(t, first.AdminAddr, "/metrics")
	for _, name := range strings.Fields("zabd_fsync_seconds_count zabd_commit_seconds_count zabd_batch_bytes_sum zabd_batch_transactions_sum " +
		"zabd_elections_total packets_received packets_sent num_alive_connections synced_followers last_proposal_size") {
		if !regexp.MustCompile(`(?m)^` + name + ` [1-9]`).MatchString(scrape) {
			t.Errorf("%s has not moved on a leader that took writes", name)
		}
	}

	if _, err := adminCall(http.MethodPost, c.Except(first)[0].AdminAddr, "/handover"); err == nil {
		t.Error("a follower handed over")
	}
	if _, err := adminCall(http.MethodPost, first.AdminAddr, "/handover"); err != nil {
		t.Fatal(err)
	}
	second := testenv.Leader(t, c.Except(first)...)

	cluster.Kill(c.Except(second)...)
	testenv.Eventually(t, func() error {
		_, notReady := adminCall(http.MethodGet, second.AdminAddr, "/readyz")
		table, notWell := status()
		if notReady == nil || notWell == nil || !strings.Contains(table, "looking") || strings.Count(table, "unreachable") != 2 {
			return fmt.Errorf("a member without a quorum looks well:\n%s", table)
		}
		return nil
	})
	adminGet(t, second.AdminAddr, "/healthz")

	testenv.Start(t, first)
	testenv.Eventually(t, func() error {
		_, err := adminCall(http.MethodGet, second.AdminAddr, "/readyz")
		return err
	})
}

func readDeployFile(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(deployDir + name)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal(readDeployFile(t, "dashboard.json"), &dashboard); err != nil {
		t.Fatal(err)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

func TestAdminDashboardAndAlertsUseLiveMetrics(t *testing.T) {
	var ports cluster.Ports
	defer ports.Release()
	c := testenv.NewCluster(t, cluster.Options{Voters: 3})
	metricsAddr := map[*cluster.Member]string{}
	for _, m := range c.Members {
		address, err := ports.Reserve()
		if err != nil {
			t.Fatal(err)
		}
		host, port, _ := strings.Cut(address, ":")
		metricsAddr[m], m.Config = address, []string{"metricsProvider.httpHost=" + host, "metricsProvider.httpPort=" + port}
		if err := m.WriteConfig(c.Members); err != nil {
			t.Fatal(err)
		}
	}
	testenv.Start(t, c.Members...)
	scrape := adminGet(t, metricsAddr[testenv.Leader(t, c.Members...)], "/metrics") + "up 1\n" // Prometheus adds this one.

	queries := dashboardQueries(t)
	for _, rule := range regexp.MustCompile(`(?s)expr: (.*?)\n +(?:for|labels):`).FindAllSubmatch(readDeployFile(t, "alerts.yml"), -1) {
		queries = append(queries, string(rule[1]))
	}
	// Without its labels, ranges, functions and operators, a query is metric names.
	syntax := regexp.MustCompile(`\{.*?\}|\[.*?\]|by \(.*?\)|\w+\(|\b(?:sum|max|group|or|unless)\b`)
	for _, query := range queries {
		names := regexp.MustCompile(`[a-z]\w*`).FindAllString(syntax.ReplaceAllString(query, " "), -1)
		if len(names) == 0 {
			t.Errorf("found no metric in %s", query)
		}
		for _, name := range names {
			if !regexp.MustCompile(`(?m)^` + name + `[{ ]`).MatchString(scrape) {
				t.Errorf("a leader has no metric %s, which %s needs", name, query)
			}
		}
	}
}

func TestAdminPromtoolAcceptsAlertsAndDashboard(t *testing.T) {
	promtool := testenv.NeedProgram(t, "promtool")
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, query := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, strings.ReplaceAll(query, "$__rate_interval", "1m"))
	}
	dashboard := filepath.Join(t.TempDir(), "dashboard.yml")
	if err := os.WriteFile(dashboard, []byte(rules), 0o600); err != nil {
		t.Fatal(err)
	}
	readDeployFile(t, "alerts.yml") // So that a change to it is noticed by the test cache.
	for _, args := range [][]string{
		{"check", "rules", deployDir + "alerts.yml", dashboard},
		{"test", "rules", "testdata/alerts_test.yml"},
	} {
		if output, err := exec.Command(promtool, args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, output)
		}
	}
}
