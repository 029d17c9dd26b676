package store

// Sync returns once all earlier commits are durable. Concurrent calls share one fsync, which does not block writes.
func (s *Store) Sync() error {
	required := s.commitCount.Load()
	s.syncMu.Lock()
	defer s.syncMu.Unlock()
	if s.syncedCount >= required {
		return nil
	}
	covered := s.commitCount.Load()
	if err := s.dialect.Sync(); err != nil {
		return err
	}
	s.syncedCount = covered
	return nil
}
