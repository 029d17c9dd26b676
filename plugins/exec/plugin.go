// Package exec is the bundled plugin that runs commands and applies patches under a sandbox policy, on this machine or in a
// remote environment.
package exec

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"spindle/plugins/exec/sandbox"
	"spindle/plugins/exec/toolcache"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// New builds the plugin.
func New() *sdk.Plugin {
	p := sdk.NewPlugin("exec")
	s := &server{
		plugin: p, local: &localEnvironment{},
		savedEnvironments: sdk.NewHostState[protocol.EnvironmentAddParams](p, "environment/"),
		pendingExits:      sdk.NewHostState[pendingExit](p, "exit/"),
	}
	p.OnStart(s.start)
	p.OnStart(s.reportLostProcesses)
	p.OnExit(s.jobs.stopAll)

	sdk.HandleDeferred(p, protocol.CommandExec, s.withRecoveryDeferred(s.execCommand))
	sdk.Handle(p, protocol.CommandExecWrite, s.writeCommand)
	sdk.Handle(p, protocol.CommandExecResize, s.resizeCommand)
	sdk.Handle(p, protocol.CommandExecTerminate, s.terminateCommand)
	sdk.Handle(p, protocol.ProcessSpawn, s.withRecovery(s.spawnProcess))
	sdk.Handle(p, protocol.ProcessWriteStdin, s.writeProcessStdin)
	sdk.Handle(p, protocol.ProcessResizePty, s.resizeProcess)
	sdk.Handle(p, protocol.ProcessKill, s.killProcess)
	sdk.Handle(p, protocol.ThreadBackgroundTerminalsList, s.listTerminals)
	sdk.Handle(p, protocol.ThreadBackgroundTerminalsTerminate, s.terminateTerminal)
	sdk.Handle(p, protocol.ThreadBackgroundTerminalsClean, s.cleanTerminals)
	sdk.Handle(p, protocol.ThreadPortForwardStart, s.startPortForward)
	sdk.Handle(p, protocol.ThreadPortForwardStop, s.stopPortForward)
	sdk.Handle(p, protocol.EnvironmentAdd, s.addEnvironment)
	sdk.Handle(p, protocol.EnvironmentInfo, s.getEnvironmentInfo)
	sdk.Handle(p, protocol.EnvironmentStatus, s.getEnvironmentStatus)
	sdk.Handle(p, protocol.WindowsSandboxReadinessMethod, getWindowsReadiness)
	sdk.Handle(p, protocol.WindowsSandboxSetupStart, startWindowsSetup)

	sdk.HandleStream(p, services.ExecRun, s.runWithNetwork)
	sdk.Handle(p, services.ExecWrite, s.writeStdin)
	sdk.Handle(p, services.ExecKill, s.killCommand)
	sdk.Handle(p, services.ExecShell, s.getShell)
	sdk.Handle(p, services.ExecPrepare, s.prepareEnvironment)
	sdk.Handle(p, services.ExecPlanPatch, s.planPatch)
	sdk.Handle(p, services.ExecApplyPatch, s.applyPatch)
	sdk.Handle(p, services.ExecReadFile, s.readFile)
	s.registerSnapshotHandlers()

	sdk.Watch(p, services.ThreadUnloaded, func(_ context.Context, thread services.ThreadRef) {
		s.killTerminals(thread.ThreadID)
		s.closeThreadNetworks(thread.ThreadID)
		s.removeThreadFromEnvironments(thread.ThreadID)
		s.turnDiffs.remove(thread.ThreadID)
	})
	return p
}

// RunIfSandboxHelper never returns if this process was started to build a
// sandbox. A program that serves this plugin calls it before anything else.
func RunIfSandboxHelper() { sandbox.RunIfHelper() }

// Diagnose describes the sandbox that this machine can enforce. It returns an error if there is none.
func Diagnose(context.Context) (summary string, err error) { return sandbox.Diagnose() }

type server struct {
	plugin    *sdk.Plugin
	local     *localEnvironment
	remotes   sync.Map // environment id to *remoteEnvironment
	jobs      jobTable
	turnDiffs turnDiffs
	forwards  forwardTable

	networkConnections sync.Map // the owners of private networks that are connections

	savedEnvironments sdk.HostState[protocol.EnvironmentAddParams]
	pendingExits      sdk.HostState[pendingExit]
}

func (s *server) start(context.Context) (err error) {
	env := s.plugin.Env()
	s.local.host = sandbox.Host{
		Home: env.Home, Ports: env.OpenPorts,
		Private: slices.Concat([]string{filepath.Dir(env.RuntimeDir)}, env.Sockets, env.SecretFiles),
	}
	s.local.runtimeDir = env.RuntimeDir
	go sandbox.RemoveStalePlaceholders(s.local.host)
	go func() {
		if err := toolcache.RemoveUnused(env.Home); err != nil {
			s.plugin.Log().Warn("cannot remove an unused cache", "error", err)
		}
	}()
	s.local.cwd, err = os.Getwd()
	if err != nil {
		return err
	}
	return s.restoreEnvironments()
}
