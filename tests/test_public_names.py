"""A released name can never be taken back, so each is spelt out here."""

import jsparse as js


def test_public_names():
    names = {
        js: """COO CSR CSC BSR graph top_k SparseArray CapacityError asarray zeros eye diags random batch unbatch
            sample locate retain eliminate_zeros map_values abs negative sign sqrt square sin tan
            arcsin arctan sinh tanh arcsinh arctanh log1p expm1 floor ceil round trunc deg2rad
            rad2deg isnan isinf conj real imag add subtract multiply divide power maximum minimum
            sum mean prod max min argmax argmin any all count_nonzero var std concatenate stack
            split array_split transpose reshape squeeze expand_dims broadcast_to pad block
            block_diag kron tril triu diagonal trace take matmul tensordot sampled_matmul einsum
            grad value_and_grad jvp vjp auto_jit show_config nn io compat optim linalg sharding
            jacobian jacobian_pattern hessian spy hstack vstack kronsum find issparse allclose
            array_equal prepare""",
        js.nn: """relu relu6 leaky_relu dropout softmax log_softmax attention aggregate embedding
            embedding_bag active_rows attention_mask conv submanifold_conv conv_transpose max_pool
            avg_pool batch_norm neighbors voxelize""",
        js.graph: """connected_components breadth_first shortest_path minimum_spanning_tree pagerank
            laplacian normalize reverse_cuthill_mckee sample_neighbors subgraph knn_graph radius_graph
            pack""",
        js.optim: "on_values lazy_adam lazy_adagrad apply_updates prune_and_regrow",
        js.linalg: """solve solve_triangular analyze factorize slogdet preconditioner lstsq eigsh
            svds pca expm_multiply norm as_operator eigs as_solver
            Plan Factorization Preconditioner SolveInfo""",
        js.sharding: "shard_rows from_local_rows partition ShardedCSR",
        js.io: "read write to_scipy to_bcoo",
        js.compat: "sparse_concat sparse_split sparse_matrix_add lookup_table_v2",
    }
    for module, expected in names.items():
        assert sorted(module.__all__) == sorted(expected.split())
        assert sorted(name for name in vars(module) if name[0] != "_") == sorted(module.__all__)
