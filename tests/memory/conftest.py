from tests.servers.pgbouncer import pooled_cluster, pooled_postgres  # noqa: F401
