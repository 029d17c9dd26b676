// Package loop runs the work of a turn: model requests and their tool calls, compaction and review.
//
// Unless its comment states otherwise, a method may be called only from the turn's goroutine.
package loop

import (
	"cmp"
	"context"
	"sync"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/intercept"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/model"
	"spindle/plugins/turn/prompt"
	"spindle/plugins/turn/tool"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// NoReviewerWarning is emitted if the settings select an approval reviewer other than the user.
const NoReviewerWarning = "Spindle has no automatic reviewer of approvals, so approval requests are sent to you."

// Services is what the loop needs from other plugins.
type Services interface {
	tool.Tracer
	ResolveConfig(ctx context.Context, scope services.ConfigScope) (services.Config, error)
	LoadExtensions(ctx context.Context, scope services.ExtensionScope) (services.Offer, error)
	GetModelAccess(ctx context.Context, params services.AccessParams) (services.Access, error)
	ReportRateLimits(snapshot protocol.RateLimitSnapshot)
}

// Toolset supplies the tools of one turn.
type Toolset interface {
	// LoadPluginTools and LoadMcpTools fetch the tools that other plugins provide.
	// LoadMcpTools runs before each request, and fetches again only after a change.
	LoadPluginTools(ctx context.Context) error
	LoadMcpTools(ctx context.Context, snapshot *turnconfig.Snapshot) error

	// GetContextSections returns the context that describes the tools of the main conversation.
	GetContextSections() []history.Section

	// AddAgentTools adds the tools of the main conversation, and AddReviewTools those of a review.
	AddAgentTools(registry *tool.Registry, snapshot *turnconfig.Snapshot)
	AddReviewTools(registry *tool.Registry, snapshot *turnconfig.Snapshot)

	// PrepareForItem lets a tool start slow initialization while item is still streaming. It does not block.
	PrepareForItem(snapshot *turnconfig.Snapshot, item history.Item)
}

// Dependencies are the collaborators of a [Runner].
type Dependencies struct {
	Services     Services
	Model        *model.Client
	Toolset      Toolset
	Dispatcher   *tool.Dispatcher
	Interceptors *intercept.Chain
	Config       *turnconfig.Store
	Events       *journal.Emitter
	Inbox        *Inbox
	Thread       *ThreadCache

	// GetConfigVersion returns a number that increases whenever a cached config may have become stale.
	GetConfigVersion func() int64
}

// Runner runs one turn.
type Runner struct {
	Dependencies

	configOnce sync.Once
	configErr  error
	isPrepared bool

	access      services.Access
	accessModel string // the model that access is for

	spending   spending
	rateLimits protocol.RateLimitSnapshot

	usedItemIDs  map[string]bool
	lastUsage    *protocol.TokenUsageBreakdown
	finalMessage string
}

// NewRunner returns the runner of an admitted turn.
func NewRunner(dependencies Dependencies) *Runner {
	runner := &Runner{Dependencies: dependencies, usedItemIDs: map[string]bool{}}
	runner.rateLimits.LimitID = new("codex")
	if usage := dependencies.Config.Load().Thread.Usage; usage != nil {
		runner.lastUsage = &usage.Last
	}
	return runner
}

// FinalMessage returns the text of the turn's last agent message.
func (r *Runner) FinalMessage() string { return r.finalMessage }

// RunLoop requests responses and runs their tool calls, until the model has finished and no input is pending.
func (r *Runner) RunLoop(ctx context.Context) error {
	if err := r.prepareTurn(ctx); err != nil {
		return err
	}
	main := r.newMainConversation()
	if err := main.runSessionStartHooks(ctx); err != nil {
		return err
	}
	hasAcceptedInput, err := r.drainInput(ctx, main)
	if err != nil || !hasAcceptedInput {
		return err
	}
	snapshot := r.Config.Load()
	if snapshot.IsGoalTurn && snapshot.Thread.Goal != nil {
		main.appendHistory(prompt.NewGoalReminder(snapshot.Thread.Goal))
	}
	return r.runSteps(ctx, main)
}

func (r *Runner) runSteps(ctx context.Context, main *conversation) error {
	wasStopBlocked := false
	for {
		if err := r.Toolset.LoadMcpTools(ctx, r.Config.Load()); err != nil {
			return err
		}
		main.appendHistory(main.history.log.DiffSections(r.Toolset.GetContextSections())...)
		needsFollowUp, err := main.runStep(ctx)
		if err != nil || r.Interceptors.IsStopRequested() || r.isGoalBudgetExhausted() {
			return err
		}
		if !needsFollowUp && !r.Inbox.RequiresResponse() {
			wasStopBlocked, err = main.runStopHooks(ctx, wasStopBlocked)
			if err != nil || !wasStopBlocked {
				return err
			}
			needsFollowUp = true
		}
		hasAcceptedInput, err := r.drainInput(ctx, main)
		if err != nil || !hasAcceptedInput && !needsFollowUp {
			return err
		}
	}
}

// isGoalBudgetExhausted reports whether this is a goal turn and the goal has reached its token budget.
func (r *Runner) isGoalBudgetExhausted() bool {
	snapshot := r.Config.Load()
	if !snapshot.IsGoalTurn || snapshot.Thread.Goal == nil || snapshot.Thread.Goal.TokenBudget == nil {
		return false
	}
	goal := r.Events.GetGoal()
	return goal != nil && goal.Status == protocol.ThreadGoalStatusBudgetLimited
}

// EmitClosingEvents enqueues the events that precede the end of the turn.
func (r *Runner) EmitClosingEvents(isInterrupted bool) {
	for _, input := range r.Inbox.TakeAll() { // the prompts are stored, so the next turn sends them
		r.releaseItems(input)
	}
	if isInterrupted {
		r.appendThreadHistory(prompt.NewAbortedMessage())
	}
	r.Events.RepeatDiff()
}

// appendThreadHistory adds items that this turn has produced to the thread's history, and stores them.
func (r *Runner) appendThreadHistory(items ...protocol.Raw) {
	if len(items) > 0 {
		r.Thread.history.log.Append(items...)
		r.Events.Enqueue(services.Event{History: items})
	}
}

// emitUsage reports the tokens of a response. If usage is nil, it repeats the last count as an estimate.
func (r *Runner) emitUsage(usage *protocol.TokenUsageBreakdown) {
	r.lastUsage = cmp.Or(usage, r.lastUsage)
	if r.lastUsage != nil {
		contextWindow := protocol.NullIfZero(model.FindContextLimit(r.Thread.history.log.Items(), r.access, r.accessModel) * 95 / 100)
		r.Events.Enqueue(services.Event{Usage: &services.Usage{Last: *r.lastUsage, Estimate: usage == nil, ContextWindow: contextWindow}})
	}
	r.emitRateLimits()
}

// emitContextSize reports the size of the context without adding to the thread's totals.
func (r *Runner) emitContextSize(tokenCount int64) {
	r.lastUsage = &protocol.TokenUsageBreakdown{TotalTokens: tokenCount}
	r.emitUsage(nil)
}

// emitWarningOnce emits message unless it has been emitted since the thread was loaded.
func (r *Runner) emitWarningOnce(message string) {
	if r.Thread.emittedWarnings[message] {
		return
	}
	if r.Thread.emittedWarnings == nil {
		r.Thread.emittedWarnings = map[string]bool{}
	}
	r.Thread.emittedWarnings[message] = true
	r.Events.EmitWarning(message)
}
