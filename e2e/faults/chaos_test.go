//go:build linux

package faults

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"spindle/sdk/client"
	"spindle/sdk/sdktest/scripted"
)

const chaosClients = 6

func listChaosFaults() []fault {
	return []fault{
		{name: "chaos/random kills", run: testRandomKills, extraTime: 2 * *chaosDuration},
		{name: "chaos/steady work does not leak", run: testSteadyWork},
	}
}

// testSteadyWork kills no process, because a restart would hide a leak. The second half of the workload must leak
// less than one descriptor or goroutine per round.
func testSteadyWork(f *faultFixture) {
	const rounds = 24
	s := f.startServer(serverOptions{listen: true})
	work := func() {
		for range rounds {
			c := s.connect()
			c.autoApprove.Store(true)
			thread := c.startThread(f.withMCP(approvalRequired, mcpNormal, ""))
			c.runTurn(thread, newLongMessage(256<<10), scripted.Run("echo steady > steady"), callMCPTool(`{}`))
			turn := c.startTurn(thread, f.newPrompt(scripted.StartMessage("half"), scripted.Hold(nil)))
			f.waitUntil("the first delta", func() bool { return c.getStreamedBytes(turn) > 0 })
			c.mustCall("turn/interrupt", `{"threadId":%q,"turnId":%q}`, thread, turn)
			c.expectTurnStatus(turn, "interrupted")
			c.mustCall("fs/watch", `{"path":%q,"watchId":"w"}`, f.work)
			c.mustCall("thread/archive", `{"threadId":%q}`, thread)
			c.disconnect()
		}
	}
	work()
	halfway := s.waitForBaseline(*s.baseline, defaultAllowance)
	work()
	s.waitForBaseline(halfway, usage{descriptors: rounds / 2, goroutines: rounds / 2, bytes: 24 * mib})
}

// testRandomKills spends 80% of its duration on one host whose plugins are killed and whose clients disconnect,
// and the remainder on successive hosts that are killed. The seed determines the choices of each client and of the
// killer, but not their interleaving.
func testRandomKills(f *faultFixture) {
	clients := make([]*chaosClient, chaosClients)
	for i := range clients {
		clients[i] = &chaosClient{
			fixture: f,
			random:  rand.New(rand.NewPCG(*chaosSeed, uint64(i))),
			members: f.withMCP(approvalRequired, mcpNormal, ""),
		}
	}
	k := &pluginKiller{random: rand.New(rand.NewPCG(*chaosSeed, chaosClients)), kills: map[string][]time.Time{}}
	options := serverOptions{listen: true, env: shortHangTimeoutEnv}

	s := f.startServer(options)
	runChaos(s, clients, k, *chaosDuration*8/10, func() {})
	s.waitForPendingWork()
	if f.t.Failed() {
		return
	}
	for _, u := range clients {
		u.disconnect()
		u.threads = nil // waitForBaseline archives them
	}
	f.waitUntilResolved(func() string { // a plugin may still be suspended or restarting
		for plugin := range probes {
			if err := s.probePlugin(plugin); err != nil {
				return err.Error()
			}
		}
		return ""
	})
	s.waitForBaseline(*s.baseline, defaultAllowance)
	s.stop()

	for remaining := *chaosDuration * 2 / 10; remaining > 0 && !f.t.Failed(); {
		uptime := time.Duration(300+k.random.IntN(1200)) * time.Millisecond
		s = f.launchServer(options)
		s.initializeConnection()
		runChaos(s, clients, k, uptime, s.kill)
		s.assertCleanedUp()
		remaining -= uptime
	}
	f.t.Logf("seed %d: %d turns, %d signals to plugins, %d hosts", *chaosSeed, len(f.ackLog.turns), k.signalCount, len(f.servers))
}

// runChaos runs the clients' workloads and kills random plugins for duration. atEnd runs before the clients finish.
func runChaos(s *server, clients []*chaosClient, k *pluginKiller, duration time.Duration, atEnd func()) {
	ctx, cancel := context.WithTimeout(context.Background(), duration)
	var working sync.WaitGroup
	defer working.Wait()
	defer cancel()
	s.autoApprove.Store(true)
	for _, u := range clients {
		working.Go(func() {
			err := u.runWorkload(ctx, s)
			if killed := ctx.Err() != nil && errors.Is(err, client.ErrClosed); err != nil && !killed {
				s.fixture.t.Error(err)
				cancel()
			}
		})
	}
	for ctx.Err() == nil {
		time.Sleep(time.Duration(k.random.IntN(300)) * time.Millisecond)
		k.killRandomProcess(s)
	}
	atEnd()
}

type pluginKiller struct {
	random      *rand.Rand
	kills       map[string][]time.Time
	signalCount int
}

// killRandomProcess signals a random plugin, weighted towards the three that a turn uses. It skips a plugin that
// has been killed so often that the host would detect a crash loop.
func (k *pluginKiller) killRandomProcess(s *server) {
	const burst, cooldown = 4, 3 * time.Second
	candidates := append(slices.Sorted(maps.Keys(probes)), "thread", "thread", "thread", "turn", "exec")
	name, signal := candidates[k.random.IntN(len(candidates))], syscall.SIGKILL
	if k.random.IntN(40) == 0 {
		signal = syscall.SIGSTOP
	}
	pids, _ := s.getPluginPIDs()
	recent := k.kills[name]
	if pids[name] == 0 || len(recent) == burst && time.Since(recent[burst-1]) < cooldown {
		return
	}
	if len(recent) == burst {
		k.kills[name] = nil
	}
	if err := syscall.Kill(pids[name], signal); err == nil {
		k.kills[name] = append(k.kills[name], time.Now())
		k.signalCount++
	}
}
