package bundle

import (
	"fmt"
	"strings"
)

// ID identifies a bundle. Both fields are safe to use as directory names.
type ID struct{ Name, Marketplace string }

func (id ID) String() string { return id.Name + "@" + id.Marketplace }

// ParseID reads NAME@MARKETPLACE.
func ParseID(text string) (ID, error) {
	name, marketplace, _ := strings.Cut(text, "@")
	if CheckName("", name) != nil || CheckName("", marketplace) != nil {
		return ID{}, fmt.Errorf("invalid plugin id `%s`: expected NAME@MARKETPLACE", text)
	}
	return ID{name, marketplace}, nil
}

// CheckName returns an error if name is not safe in a path or a command. subject describes name in the error.
func CheckName(subject, name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.+"
	if name == "" || len(name) > 128 || name[0] == '.' || strings.Trim(name, allowed) != "" {
		return fmt.Errorf("invalid %s `%s`: use up to 128 ASCII letters, digits and `_-.+`, with no dot first", subject, name)
	}
	return nil
}
