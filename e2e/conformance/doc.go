// Package conformance tests any server of the protocol with scenarios. `go test`
// runs them against Spindle; with the build tag interop they also run against
// Codex, whose binary is $SPINDLE_PEER. `-args -spindle=PATH` tests another
// binary instead of Spindle.
//
// A scenario is a txtar file in testdata. Its files under work/ and home/ are
// written to $WORK and $CODEX_HOME, `config` is appended to a config.toml that
// uses only scripted services, and `session` has one step on each line:
//
//	> METHOD PARAMS    send a request; `initialize` is implied unless the session has one
//	= RESULT           respond to the latest server request; `=!` responds with an error
//	send LINE          send a line verbatim
//	model STEP | STEP  queue the model's next response; see parseModelStep
//	release            resume the oldest response that a `hold` has paused
//	model-input TEXT   wait until the body of any request to the model contains TEXT
//	voice TYPE MEMBERS send an event from the voice model
//	visit URL          send a GET request and follow its redirects
//	sh COMMAND         run a command in $WORK, which must succeed
//	restart            restart the server with the same files
//
//	< METHOD RESULT    expect a result
//	! METHOD ERROR     expect an error
//	* METHOD PARAMS    expect a notification
//	? METHOD PARAMS    expect a server request
//
// The server must send exactly these messages, in this order. Codex alone may
// reorder responses relative to notifications, and repeat a thread's status.
// A message with the prefix `~` may arrive in any order. `ignore METHOD...` allows
// unlisted notifications of those methods; a trailing `*` matches any suffix.
//
// An expected value must match the whole value, except for null members. After
// the keyword `has`, it matches a subset of the members. In it, "$number" matches
// any number, "$any" any value, "$absent" a missing member, and … any text. Any
// other $name is bound to the first text that it matches, and from then on is
// replaced by that text, also in requests.
//
// Where the programs differ, a paragraph begins with `differs FILE: TEXT`, which
// quotes a row of docs/differences/FILE.md, and its steps begin with `codex:` or
// `spindle:`. A session with the line `only spindle: REASON` is not run against
// Codex. Two differences apply to every scenario and are not cited: Spindle adds
// members to an error's data, and only Codex reports a thread's path.
//
// To write a scenario, list the requests and the method of the last message to
// wait for. `-tags interop -args -update` then fills in the messages that Codex
// sends, and Spindle's value for each `spindle:` step that has none.
package conformance
