package loop

import (
	"cmp"
	"strings"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/journal"
	"spindle/plugins/turn/model"
	"spindle/sdk/protocol"
)

// streamedMessage is an agent message. In Plan mode, a proposed plan inside it becomes a separate item.
type streamedMessage struct {
	events    *journal.Emitter
	item      protocol.ThreadItemAgentMessage
	text      strings.Builder
	sendProse func(string) // nil until the message item has started

	splitter *planSplitter // nil outside Plan mode
	planID   string
	sendPlan func(string) // nil until the plan item has started
}

func startMessage(events *journal.Emitter, id string, phase *protocol.MessagePhase, isPlanMode bool) *streamedMessage {
	message := &streamedMessage{events: events, item: protocol.ThreadItemAgentMessage{ID: id, Phase: phase}}
	if isPlanMode {
		message.splitter = &planSplitter{onProse: message.addProse, onPlan: message.addPlan}
	} else {
		message.startProseItem()
	}
	return message
}

func (m *streamedMessage) addDelta(event model.Event) {
	m.text.WriteString(event.Delta)
	if m.splitter != nil {
		m.splitter.write(event.Delta)
	} else {
		m.sendProse(event.Delta)
	}
}

func (m *streamedMessage) startProseItem() {
	if m.sendProse == nil {
		_ = m.events.StartItem(new(m.item)) // a failure ends the turn
		m.sendProse = m.events.NewDeltaSender(protocol.ItemAgentMessageDeltaEvent, m.item.ID)
	}
}

func (m *streamedMessage) addProse(delta string) {
	if m.sendProse != nil || strings.TrimSpace(delta) != "" {
		m.startProseItem()
		m.sendProse(delta)
	}
}

func (m *streamedMessage) startPlanItem() {
	if m.sendPlan == nil {
		m.planID = protocol.NewID()
		_ = m.events.StartItem(&protocol.ThreadItemPlan{ID: m.planID}) // a failure ends the turn
		m.sendPlan = m.events.NewDeltaSender(protocol.ItemPlanDeltaEvent, m.planID)
	}
}

func (m *streamedMessage) addPlan(delta string) {
	m.startPlanItem()
	m.sendPlan(delta)
}

func (m *streamedMessage) complete(final *history.Item) string {
	text := m.text.String()
	if final != nil {
		text = final.Text()
		m.item.Phase = cmp.Or(final.Phase, m.item.Phase)
	}
	prose, plan := text, ""
	if m.splitter != nil {
		m.splitter.flush()
		prose, plan = splitPlan(text)
	}
	if m.sendPlan != nil || plan != "" {
		m.startPlanItem()
		m.events.CompleteItem(&protocol.ThreadItemPlan{ID: m.planID, Text: plan})
	}
	if m.sendProse != nil || strings.TrimSpace(prose) != "" {
		m.startProseItem()
		m.item.Text = prose
		m.events.CompleteItem(&m.item)
	}
	return text
}
