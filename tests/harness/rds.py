"""A model of RDS's look-ups. Each public function is the action of that name."""

from .wire import AwsError, NotModelled


def _short(name):
    return name.rsplit(":", 1)[-1].lower()


def _select(account, request, items, key, missing, facts):
    if not 20 <= request.get("MaxRecords", 100) <= 100:
        raise AwsError("InvalidParameterValue", "MaxRecords must be from 20 to 100")
    if key in request and _short(request[key]) not in items:
        raise AwsError(missing, f"{request[key]} not found.", 404)
    found = [name for name in items if key not in request or name == _short(request[key])]
    for wanted in request.get("Filters", []):
        if wanted["Name"] not in facts:
            raise NotModelled(f"the filter {wanted['Name']}")
        found = [name for name in found if facts[wanted["Name"]](name) in map(_short, wanted["Values"])]
    return account.page(found, request.get("Marker"), request.get("MaxRecords", 100))


def _groups(database):
    return [{"VpcSecurityGroupId": group.id, "Status": "active"} for group in database.interface.groups]


def describe_db_clusters(account, request):
    clusters = {}
    for database in (d for d in account.databases.values() if d.cluster):
        clusters.setdefault(database.cluster, []).append(database)
    found, token = _select(account, request, clusters, "DBClusterIdentifier", "DBClusterNotFoundFault", {"db-cluster-id": str})
    return {"Marker": token, "DBClusters": [{
        "DBClusterIdentifier": name, "DBClusterArn": account.arn("rds", f"cluster:{name}"), "Status": "available",
        "Endpoint": f"{name}.cluster-abc.rds.test", "ReaderEndpoint": f"{name}.cluster-ro-abc.rds.test", "Port": 5432,
        "Engine": "aurora-postgresql", "VpcSecurityGroups": _groups(clusters[name][0]),
        "DBClusterMembers": [{"DBInstanceIdentifier": d.id, "IsClusterWriter": d.writer} for d in clusters[name]],
    } for name in found]}  # fmt: skip


def describe_db_instances(account, request):
    facts = {"db-instance-id": str, "db-cluster-id": lambda name: account.databases[name].cluster}
    found, token = _select(account, request, account.databases, "DBInstanceIdentifier", "DBInstanceNotFound", facts)
    return {"Marker": token, "DBInstances": [{
        "DBInstanceIdentifier": d.id, "DBInstanceArn": account.arn("rds", f"db:{d.id}"), "DBClusterIdentifier": d.cluster,
        "DBInstanceStatus": d.status, "Endpoint": None if d.status == "creating" else {"Address": d.host, "Port": 5432},
        "AvailabilityZone": d.interface.subnet.zone, "DBSubnetGroup": {"VpcId": d.interface.subnet.vpc.id},
        "VpcSecurityGroups": _groups(d), "PubliclyAccessible": False,
    } for d in map(account.databases.get, found)]}  # fmt: skip
