package store

import (
	"strconv"

	"spindle/sdk/protocol"
)

// PinnedSectionID is the id of the built-in section, which has no record. Clients have this id hard-coded.
const PinnedSectionID = "01984de2-8f74-7c91-a3b2-5c5e937cf318"

// Sections and projects belong to [GlobalOwner], and are named by their ids. An attachment belongs to its thread.
var (
	Sections    = Records[protocol.ThreadSection]{Kind: "section"}
	Projects    = Records[protocol.Project]{Kind: "project"}
	Attachments = Records[protocol.ThreadAttachment]{Kind: "attachment"}
)

// FormatAttachmentName returns the name of the record of the attachment with kind and key.
func FormatAttachmentName(kind, key string) string { return strconv.Quote(kind) + strconv.Quote(key) }

// FindSection returns the section with id, and whether it exists.
func (tx *Tx) FindSection(id string) (protocol.ThreadSection, bool) {
	if id == PinnedSectionID {
		return protocol.ThreadSection{ID: PinnedSectionID, Name: "Pinned"}, true
	}
	return Sections.Get(tx, GlobalOwner, id)
}

// Queue is the input that each thread has queued for later turns.
var Queue = Records[protocol.QueuedSubmission]{Kind: "queued"}
