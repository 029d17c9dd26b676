-- Hosts of format 1 check the format only when they open the store. From here on
-- the database rejects their writes, so they could not even release their leases.
UPDATE heads SET holder = '', yielding = 0;
{write fence};

-- One row. Deleted text may be left in the files while completed < requested.
CREATE TABLE erasures (requested BIGINT NOT NULL, completed BIGINT NOT NULL);
INSERT INTO erasures (requested, completed) VALUES (0, 0);
