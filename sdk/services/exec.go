package services

import (
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// Methods of the exec plugin. It enforces the sandbox in the params, and makes no approval decisions.
var (
	// ExecRun runs a command. The call lasts as long as the process: its first
	// event identifies the process, the others carry output, and cancelling it kills
	// the process tree. A sandbox that cannot be enforced is an error.
	ExecRun = sdk.StreamMethod[RunParams, Exit, RunEvent]{Name: "private/exec/run"}

	// ExecWrite writes to the terminal of a running command.
	ExecWrite = newPrivateMethod[WriteParams, protocol.Empty]("private/exec/write")

	// ExecKill kills a running command's tree; its ExecRun then returns.
	ExecKill = newRepeatableMethod[ProcessRef, protocol.Empty]("private/exec/kill")

	// ExecShell describes an environment's shell.
	ExecShell = newRepeatableMethod[Place, Shell]("private/exec/shell")

	// ExecPrepare starts capturing the user's shell environment in the background, which reduces the latency of the
	// first command with [RunParams].UserEnvironment. It runs the user's startup files.
	ExecPrepare = newRepeatableMethod[Place, protocol.Empty]("private/exec/prepare")

	// ExecPlanPatch parses and checks a patch, and writes nothing.
	ExecPlanPatch = newRepeatableMethod[PatchParams, PatchPlan]("private/exec/planPatch")

	// ExecApplyPatch applies all of a patch or none of it.
	ExecApplyPatch = newPrivateMethod[PatchParams, PatchResult]("private/exec/applyPatch")

	// ExecReadFile reads a regular file that the sandbox may read.
	ExecReadFile = newRepeatableMethod[ReadFileParams, []byte]("private/exec/readFile")
)

// Error kinds of the exec plugin.
const (
	KindSandboxUnavailable = "sandboxUnavailable"
	KindSandboxDenied      = "sandboxDenied"
	KindBadPatch           = "badPatch" // the message is for the model

	KindEnvironmentDisconnected = "environmentDisconnected"
)

// LocalEnvironmentID identifies the environment on the host's own machine.
const LocalEnvironmentID = "local"

// Place is the environment and working directory of an operation.
type Place struct {
	EnvironmentID string `json:"environmentId,omitzero"` // "" means LocalEnvironmentID
	Cwd           string `json:"cwd"`
}

// Shell is the user's shell.
type Shell struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

// RunParams describes a command of the agent, of the user's shell, or of a hook.
type RunParams struct {
	Place
	Argv    []string `json:"argv"`
	Sandbox Sandbox  `json:"sandbox"`

	// Config is [Config].Effective. Its shell_environment_policy, and the names of
	// the variables that contain its secrets, determine which variables the command inherits.
	Config protocol.Raw `json:"config"`

	// UserEnvironment marks a command of the agent, whose Argv is a shell, "-lc" and a script.
	// It runs with "-c" in the filtered environment of the user's terminal, since a
	// login shell would read the profile again and undo the filter.
	UserEnvironment bool `json:"userEnvironment,omitzero"`

	// Env overrides the inherited variables.
	Env map[string]string `json:"env"`

	TTY       bool   `json:"tty,omitzero"`
	Stdin     []byte `json:"stdin,omitzero"`     // without a tty: all of the input
	TimeoutMs int64  `json:"timeoutMs,omitzero"` // 0 means no timeout

	// SplitStderr gives stderr its own pipe and sets [RunEvent].Stderr. Otherwise it shares stdout's pipe.
	SplitStderr bool `json:"splitStderr,omitzero"`

	// Terminal lists the command among a thread's background terminals while it runs.
	Terminal *Terminal `json:"terminal,omitzero"`

	// PatchDir is the directory through which the apply_patch program of a local Terminal reaches the caller.
	PatchDir string `json:"patchDir,omitzero"`

	// CommitRepositories are the repositories whose objects, refs, logs and index a local Terminal may write.
	CommitRepositories []GitDirs `json:"commitRepositories,omitzero"`
}

// GitDirs are the real paths of a repository's git directories. They differ only for a linked worktree.
type GitDirs struct {
	GitDir    string `json:"gitDir"`
	CommonDir string `json:"commonDir"`
}

// Terminal associates a process with its thread item.
type Terminal struct {
	ThreadID string `json:"threadId"`
	ItemID   string `json:"itemId"`
	Command  string `json:"command"`
}

// RunEvent reports the start of a process or a chunk of its output. Output is rate-limited: above the limit, only the
// head and the tail are sent.
type RunEvent struct {
	ProcessID string `json:"processId,omitzero"` // decimal

	// Output never ends inside a character; bytes that are not UTF-8 are replaced.
	Output string `json:"output,omitzero"`
	Stderr bool   `json:"stderr,omitzero"`

	// Omitted counts the bytes dropped just before Output.
	Omitted int64 `json:"omitted,omitzero"`
}

// Exit is the result of a process.
type Exit struct {
	// Code is 128+N after signal N, 124 after a timeout, and -1 after a kill on request.
	Code       int64 `json:"code"`
	DurationMs int64 `json:"durationMs"`

	// Denied reports that the process failed in a sandbox, and that the sandbox is the likely cause.
	Denied bool `json:"denied"`

	// DeniedBy describes, for the model, the rule that is the likely cause. It is "" if that is unknown.
	DeniedBy string `json:"deniedBy,omitzero"`

	// HiddenVariables names the secret variables that the command did not inherit,
	// where that may explain its result.
	HiddenVariables []string `json:"hiddenVariables,omitzero"`
}

// ProcessRef identifies a process of [ExecRun].
type ProcessRef struct {
	ProcessID string `json:"processId"`
}

// WriteParams is input for a process.
type WriteParams struct {
	ProcessID string `json:"processId"`
	Text      string `json:"text"`
}

// ReadFileParams names a file; a relative Path is joined to Cwd.
type ReadFileParams struct {
	Place
	Path     string  `json:"path"`
	Sandbox  Sandbox `json:"sandbox"`
	MaxBytes int64   `json:"maxBytes"`
}
