package thread_test

import (
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestReadState_UpdateAndConflict(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, turns := f.runTurns("one", "two")
	state := *sdktest.Call(f, protocol.ThreadRead, protocol.ThreadReadParams{ThreadID: id}).ReadState
	assert.Equal[protocol.ThreadUnreadPosition](t, "first unread", state.FirstUnread, &protocol.ThreadUnreadPositionTurn{TurnID: turns[0]})
	params := protocol.ThreadReadStateUpdateParams{
		ThreadID: id, ExpectedRevision: state.Revision, Operation: &protocol.ThreadReadStateOperationRead{},
	}
	read := sdktest.Call(f, protocol.ThreadReadStateUpdate, params).ReadState
	assert.Equal(t, "after reading", read.FirstUnread, nil)
	sdktest.CallErrorKind(f, protocol.ThreadReadStateUpdate, params, "readStateConflict")
	params.ExpectedRevision, params.Operation = read.Revision, &protocol.ThreadReadStateOperationUnread{}
	sdktest.Call(f, protocol.ThreadReadStateUpdate, params)
	assert.Equal[protocol.ThreadUnreadPosition](t, "in the list",
		sdktest.Call(f, protocol.ThreadList, protocol.ThreadListParams{}).ReadStates[id].FirstUnread,
		&protocol.ThreadUnreadPositionThreadStart{})
}

func TestGitInfo_Patch(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, _ := f.runTurns()
	patch := func(git protocol.ThreadMetadataGitInfoUpdateParams) *protocol.GitInfo {
		return sdktest.Call(f, protocol.ThreadMetadataUpdate, protocol.ThreadMetadataUpdateParams{
			ThreadID: id, GitInfo: &git,
		}).Thread.GitInfo
	}
	patch(protocol.ThreadMetadataGitInfoUpdateParams{Branch: protocol.Some(new("b")), Sha: protocol.Some(new("abc"))})
	actual := patch(protocol.ThreadMetadataGitInfoUpdateParams{
		Sha: protocol.Some[string](nil), OriginURL: protocol.Some(new("https://u:token@example.com/r")),
	})
	assert.Equal(t, "git", actual, &protocol.GitInfo{Branch: new("b"), OriginURL: new("https://example.com/r")})
}

func TestSections_Lifecycle(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	a, _ := f.runTurns("a")
	b, _ := f.runTurns("b")
	red := &protocol.ThreadSectionAppearance{Color: new("red")}
	id := sdktest.Call(f, protocol.ThreadSectionCreate, protocol.ThreadSectionCreateParams{Name: "Work", Appearance: red}).Section.ID
	sdktest.Call(f, protocol.ThreadSectionUpdate, protocol.ThreadSectionUpdateParams{SectionID: id, Name: "Play"})
	all := sdktest.Call(f, protocol.ThreadSectionList, protocol.ThreadSectionListParams{}).Data
	expected := protocol.ThreadSection{ID: id, Name: "Play", Appearance: red}
	assert.Equal(t, "sections", all, []protocol.ThreadSection{{ID: all[0].ID, Name: "Pinned"}, expected})
	sdktest.CallErrorKind(f, protocol.ThreadSectionDelete, protocol.ThreadSectionDeleteParams{SectionID: all[0].ID},
		protocol.KindInvalidParams, "pinned")

	sdktest.CallErrorKind(f, protocol.ThreadSectionMove,
		protocol.ThreadSectionMoveParams{ThreadID: b, SectionID: &id, BeforeThreadID: &a}, protocol.KindInvalidParams, a, id)
	assert.Equal(t, "after a rejected move", f.readThread(b).Section, nil)
	sdktest.Call(f, protocol.ThreadSectionMove, protocol.ThreadSectionMoveParams{ThreadID: a, SectionID: &id})
	sdktest.Await(f, protocol.ThreadSectionChangedEvent)
	assert.Equal(t, "in no section", f.listThreads(protocol.ThreadListParams{SectionID: protocol.Some[string](nil)}), []string{b})
	sdktest.Call(f, protocol.ThreadSectionMove, protocol.ThreadSectionMoveParams{ThreadID: b, SectionID: &id, BeforeThreadID: &a})
	assert.Equal(t, "order",
		f.listThreads(protocol.ThreadListParams{
			SectionID: protocol.Some(&id), SortKey: new(protocol.ThreadSortKeySectionPosition), Limit: new(int64(1)),
		}),
		[]string{b, a})
	assert.Equal(t, "a thread's section", f.readThread(a).Section, &expected)
	sdktest.Call(f, protocol.ThreadSectionDelete, protocol.ThreadSectionDeleteParams{SectionID: id})
	assert.Equal(t, "after its deletion", f.listThreads(protocol.ThreadListParams{SectionID: protocol.Some[string](nil)}), []string{b, a})
}

func TestProjects_Lifecycle(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	thread, _ := f.runTurns("a")
	create := protocol.ProjectCreateParams{Name: "empty", IdempotencyKey: "k", Roots: []protocol.ProjectRoot{{Path: "/a/"}}}
	empty := sdktest.Call(f, protocol.ProjectCreate, create).Project
	assert.Equal(t, "created again", sdktest.Call(f, protocol.ProjectCreate, create).Project, empty)
	used := sdktest.Call(f, protocol.ProjectImport, protocol.ProjectImportParams{
		Name: "used", IdempotencyKey: "l", Threads: []string{thread},
	}).Project.ID
	assert.Equal(t, "members", f.listThreads(protocol.ThreadListParams{ProjectID: protocol.Some(&used)}), []string{thread})
	names := func(params protocol.ProjectListParams) (all []string) {
		for _, project := range sdktest.Call(f, protocol.ProjectList, params).Data {
			all = append(all, project.Name)
		}
		return all
	}
	assert.Equal(t, "by position", names(protocol.ProjectListParams{}), []string{"empty", "used"})
	assert.Equal(t, "by recency",
		names(protocol.ProjectListParams{SortKey: new(protocol.ProjectSortKeyRecencyAt), SortDirection: new(protocol.SortDirectionAsc)}),
		[]string{"used", "empty"})
	sdktest.Call(f, protocol.ProjectMove, protocol.ProjectMoveParams{ProjectID: empty.ID})
	sdktest.Call(f, protocol.ProjectUpdate, protocol.ProjectUpdateParams{ProjectID: empty.ID, Name: new("last")})
	assert.Equal(t, "moved", names(protocol.ProjectListParams{}), []string{"used", "last"})
	assert.Equal(t, "roots", sdktest.Call(f, protocol.ProjectRead, protocol.ProjectReadParams{ProjectID: empty.ID}).Project.Roots,
		[]protocol.ProjectRoot{{Path: "/a"}})

	sdktest.Call(f, protocol.ThreadMetadataUpdate, protocol.ThreadMetadataUpdateParams{ThreadID: thread, ProjectID: &empty.ID})
	sdktest.Call(f, protocol.ProjectDelete, protocol.ProjectDeleteParams{ProjectID: empty.ID})
	assert.Equal(t, "its thread's project", f.readThread(thread).ProjectID, nil)
	assert.Equal(t, "notification counts",
		[]int{
			len(sdktest.Notifications(f, protocol.ProjectChangedEvent)),
			len(sdktest.Notifications(f, protocol.ThreadProjectUpdatedEvent)),
		},
		[]int{5, 3})
	sdktest.CallErrorKind(f, protocol.ProjectCreate, create, "projectNotFound", "deleted project")
	sdktest.CallErrorKind(f, protocol.ThreadStart, protocol.ThreadStartParams{ProjectID: &empty.ID}, "projectNotFound", empty.ID)
}

func TestAttachments_Lifecycle(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, _ := f.runTurns()
	add := protocol.ThreadAttachmentAddParams{ThreadID: id, AttachmentType: "pr", IdentityKey: "7", Payload: protocol.Raw(`{"a":1}`)}
	created := sdktest.Call(f, protocol.ThreadAttachmentAdd, add)
	add.Payload = protocol.Raw("2")
	assert.Equal(t, "added again", sdktest.Call(f, protocol.ThreadAttachmentAdd,
		add), protocol.ThreadAttachmentAddResponse{Outcome: "existing", Attachment: created.Attachment})
	fork := sdktest.Call(f, protocol.ThreadFork, protocol.ThreadForkParams{ThreadID: id}).Thread.ID
	sdktest.Call(f, protocol.ThreadArchive, protocol.ThreadArchiveParams{ThreadID: fork})
	owners := protocol.ThreadAttachmentOwnerListParams{AttachmentType: "pr", IdentityKey: "7", Limit: new(int64(1))}
	page := sdktest.Call(f, protocol.ThreadAttachmentOwnerList, owners)
	owners.Cursor = page.NextCursor
	assert.Equal(t, "owners", append(page.Data, sdktest.Call(f, protocol.ThreadAttachmentOwnerList, owners).Data...),
		[]protocol.ThreadAttachmentOwner{{ThreadID: id}, {ThreadID: fork, Archived: true}})
	sdktest.Call(f, protocol.ThreadAttachmentRemove, protocol.ThreadAttachmentRemoveParams{
		ThreadID: id, AttachmentType: "pr", IdentityKey: "7",
	})
	sdktest.Await(f, protocol.ThreadAttachmentUpdatedEvent, func(n protocol.ThreadAttachmentUpdatedNotification) bool {
		return n.Operation == "deleted"
	})
	for thread, expected := range map[string]int{id: 0, fork: 1} {
		assert.Equal(t, "attachments",
			len(sdktest.Call(f, protocol.ThreadAttachmentList, protocol.ThreadAttachmentListParams{ThreadID: thread}).Data), expected)
	}
}

func TestQueue_SurvivesHostKill(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, _ := f.runTurns()
	f.startBlockedTurn(id, "busy")
	var ids []string
	for _, text := range []string{"a", "b", "c"} {
		ids = append(ids,
			sdktest.Call(f, protocol.ThreadQueueAdd, protocol.ThreadQueueAddParams{
				ThreadID: id, ClientUserMessageID: text, Input: sdktest.Text(text),
			}).QueuedSubmission.ID)
	}
	f.Kill()
	f.restart()
	sdktest.CallErrorKind(f, protocol.ThreadQueueReorder, protocol.ThreadQueueReorderParams{ThreadID: id, QueuedSubmissionIDs: ids[1:]},
		protocol.KindInvalidParams, "exactly once")
	sdktest.Call(f, protocol.ThreadQueueReorder, protocol.ThreadQueueReorderParams{
		ThreadID: id, QueuedSubmissionIDs: []string{ids[2], ids[1], ids[0]},
	})
	sdktest.Call(f, protocol.ThreadQueueUpdate, protocol.ThreadQueueUpdateParams{
		ThreadID: id, QueuedSubmissionID: ids[2], Input: sdktest.Text("C"),
	})
	assert.Equal(t, "deleted",
		sdktest.Call(f, protocol.ThreadQueueDelete, protocol.ThreadQueueDeleteParams{ThreadID: id, QueuedSubmissionID: ids[1]}).Deleted,
		true)
	assert.Equal(t, "queued", len(sdktest.Call(f, protocol.ThreadQueueList, protocol.ThreadQueueListParams{ThreadID: id}).Data), 2)
	f.resumeThread(id)
	sdktest.Await(f, protocol.TurnCompletedEvent)
	sdktest.Await(f, protocol.TurnCompletedEvent)
	assert.Equal(t, "items", listItemTexts(f.readThread(id).Turns), []string{"busy", "so far", "C", "re: C", "a", "re: a"})
}

func TestGoal_RunsUntilBudgetIsExhausted(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, _ := f.runTurns()
	sdktest.Call(f, protocol.ThreadGoalSet, protocol.ThreadGoalSetParams{
		ThreadID: id, Objective: new("win"), TokenBudget: protocol.Some(new(int64(200))),
	})
	limited := sdktest.Await(f, protocol.ThreadGoalUpdatedEvent, func(n protocol.ThreadGoalUpdatedNotification) bool {
		return n.Goal.Status == "budgetLimited"
	})
	f.AwaitTurn(*limited.TurnID)
	f.restart()
	assert.Equal(t, "stored goal", sdktest.Call(f, protocol.ThreadGoalGet, protocol.ThreadGoalGetParams{ThreadID: id}).Goal, &limited.Goal)
	assert.Equal(t, "tokens and turns", []int64{limited.Goal.TokensUsed, int64(len(f.readThread(id).Turns))}, []int64{300, 2})
	assert.Equal(t, "listed", f.listThreads(protocol.ThreadListParams{SearchTerm: new("win")}), []string{id})
	for _, expected := range []bool{true, false} {
		assert.Equal(t, "cleared", sdktest.Call(f, protocol.ThreadGoalClear, protocol.ThreadGoalClearParams{ThreadID: id}).Cleared,
			expected)
	}
}

func TestQueue_UpperCaseThreadIDStartsTurn(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	id, _ := f.runTurns()
	f.callJSON("thread/queue/add", `{"threadId":%q,"clientUserMessageId":"q","input":[{"type":"text","text":"one"}]}`, strings.ToUpper(id))
	sdktest.Await(f, protocol.TurnCompletedEvent)
	assert.Equal(t, "items", listItemTexts(f.readThread(id).Turns), []string{"one", "re: one"})
}
