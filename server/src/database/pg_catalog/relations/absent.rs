//! The relations for kinds of objects that Millrace does not have. Tools join them, and find no rows.

/// Each with its OID, its name and its columns.
#[rustfmt::skip]
pub const ALL: &[(u32, &str, &str)] = &[
    (2600, "pg_aggregate", "aggfnoid regproc, aggkind char, aggnumdirectargs int2, aggtransfn regproc, \
        aggfinalfn regproc, aggcombinefn regproc, aggserialfn regproc, aggdeserialfn regproc, aggmtransfn regproc, \
        aggminvtransfn regproc, aggmfinalfn regproc, aggfinalextra bool, aggmfinalextra bool, aggfinalmodify char, \
        aggmfinalmodify char, aggsortop oid, aggtranstype oid, aggtransspace int4, aggmtranstype oid, \
        aggmtransspace int4, agginitval text, aggminitval text"),
    (2607, "pg_conversion", "oid oid, conname name, connamespace oid, conowner oid, conforencoding int4, \
        contoencoding int4, conproc regproc, condefault bool"),
    (826, "pg_default_acl", "oid oid, defaclrole oid, defaclnamespace oid, defaclobjtype char, defaclacl text[]"),
    (3501, "pg_enum", "oid oid, enumtypid oid, enumsortorder float4, enumlabel name"),
    (3466, "pg_event_trigger", "oid oid, evtname name, evtevent name, evtowner oid, evtfoid oid, evtenabled char, \
        evttags text[]"),
    (3079, "pg_extension", "oid oid, extname name, extowner oid, extnamespace oid, extrelocatable bool, \
        extversion text, extconfig oid[], extcondition text[]"),
    (2611, "pg_inherits", "inhrelid oid, inhparent oid, inhseqno int4, inhdetachpending bool"),
    (3394, "pg_init_privs", "objoid oid, classoid oid, objsubid int4, privtype char, initprivs text[]"),
    (2995, "pg_largeobject_metadata", "oid oid, lomowner oid, lomacl text[]"),
    (2617, "pg_operator", "oid oid, oprname name, oprnamespace oid, oprowner oid, oprkind char, oprcanmerge bool, \
        oprcanhash bool, oprleft oid, oprright oid, oprresult oid, oprcom oid, oprnegate oid, oprcode regproc, \
        oprrest regproc, oprjoin regproc"),
    (2753, "pg_opfamily", "oid oid, opfmethod oid, opfname name, opfnamespace oid, opfowner oid"),
    (3350, "pg_partitioned_table", "partrelid oid, partstrat char, partnatts int2, partdefid oid, \
        partattrs int2vector, partclass oidvector, partcollation oidvector, partexprs text"),
    (3256, "pg_policy", "oid oid, polname name, polrelid oid, polcmd char, polpermissive bool, polroles oid[], \
        polqual text, polwithcheck text"),
    (6104, "pg_publication", "oid oid, pubname name, pubowner oid, puballtables bool, pubinsert bool, \
        pubupdate bool, pubdelete bool, pubtruncate bool, pubviaroot bool"),
    (6237, "pg_publication_namespace", "oid oid, pnpubid oid, pnnspid oid"),
    (6106, "pg_publication_rel", "oid oid, prpubid oid, prrelid oid, prqual text, prattrs int2vector"),
    (3541, "pg_range", "rngtypid oid, rngsubtype oid, rngmultitypid oid, rngcollation oid, rngsubopc oid, \
        rngcanonical regproc, rngsubdiff regproc"),
    (3596, "pg_seclabel", "objoid oid, classoid oid, objsubid int4, provider text, label text"),
    (2224, "pg_sequence", "seqrelid oid, seqtypid oid, seqstart int8, seqincrement int8, seqmax int8, seqmin int8, \
        seqcache int8, seqcycle bool"),
    (1214, "pg_shdepend", "dbid oid, classid oid, objid oid, objsubid int4, refclassid oid, refobjid oid, \
        deptype char"),
    (2396, "pg_shdescription", "objoid oid, classoid oid, description text"),
    (3592, "pg_shseclabel", "objoid oid, classoid oid, provider text, label text"),
    (3381, "pg_statistic_ext", "oid oid, stxrelid oid, stxname name, stxnamespace oid, stxowner oid, \
        stxstattarget int4, stxkeys int2vector, stxkind char[], stxexprs text"),
    (6100, "pg_subscription", "oid oid, subdbid oid, subskiplsn text, subname name, subowner oid, subenabled bool, \
        subbinary bool, substream bool, subtwophasestate char, subdisableonerr bool, subconninfo text, \
        subslotname name, subsynccommit text, subpublications text[]"),
    (3602, "pg_ts_config", "oid oid, cfgname name, cfgnamespace oid, cfgowner oid, cfgparser oid"),
    (3600, "pg_ts_dict", "oid oid, dictname name, dictnamespace oid, dictowner oid, dicttemplate oid, \
        dictinitoption text"),
    (1418, "pg_user_mapping", "oid oid, umuser oid, umserver oid, umoptions text[]"),
    (12500, "pg_available_extensions", "name name, default_version text, installed_version text, comment text"),
    (12501, "pg_locks", "locktype text, database oid, relation oid, page int4, tuple int2, virtualxid text, \
        transactionid oid, classid oid, objid oid, objsubid int2, virtualtransaction text, pid int4, mode text, \
        granted bool, fastpath bool, waitstart timestamptz"),
    (12502, "pg_policies", "schemaname name, tablename name, policyname name, permissive text, roles name[], \
        cmd text, qual text, with_check text"),
    (12503, "pg_prepared_xacts", "transaction oid, gid text, prepared timestamptz, owner name, database name"),
    (12504, "pg_publication_tables", "pubname name, schemaname name, tablename name, attnames name[], \
        rowfilter text"),
    (12505, "pg_replication_slots", "slot_name name, plugin name, slot_type text, datoid oid, database name, \
        temporary bool, active bool, active_pid int4, xmin oid, catalog_xmin oid, restart_lsn text, \
        confirmed_flush_lsn text, wal_status text, safe_wal_size int8, two_phase bool"),
    (12506, "pg_rules", "schemaname name, tablename name, rulename name, definition text"),
    (12507, "pg_sequences", "schemaname name, sequencename name, sequenceowner name, data_type regtype, \
        start_value int8, min_value int8, max_value int8, increment_by int8, cycle bool, cache_size int8, \
        last_value int8"),
    (12508, "pg_stats", "schemaname name, tablename name, attname name, inherited bool, null_frac float4, \
        avg_width int4, n_distinct float4, most_common_vals text[], most_common_freqs float4[], \
        histogram_bounds text[], correlation float4, most_common_elems text[], most_common_elem_freqs float4[], \
        elem_count_histogram float4[]"),
    (12509, "pg_user_mappings", "umid oid, srvid oid, srvname name, umuser oid, usename name, umoptions text[]"),
    (13500, "referential_constraints", "constraint_catalog name, constraint_schema name, constraint_name name, \
        unique_constraint_catalog name, unique_constraint_schema name, unique_constraint_name name, \
        match_option varchar, update_rule varchar, delete_rule varchar"),
    (13501, "sequences", "sequence_catalog name, sequence_schema name, sequence_name name, data_type varchar, \
        numeric_precision int4, numeric_precision_radix int4, numeric_scale int4, start_value varchar, \
        minimum_value varchar, maximum_value varchar, increment varchar, cycle_option varchar"),
];
