.PHONY: cluster test-cluster

cluster: $(INSTALLED)  ## Three NATS nodes, PostgreSQL and two workers, on loopback
	$(BIN)/python deploy/local_cluster.py $(ARGS)

test-cluster: $(INSTALLED)  ## Test the cluster and Dask; needs nats-server and postgresql
	$(BIN)/pytest tests/cluster $(ARGS)
