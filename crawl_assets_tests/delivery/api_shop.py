"""A site whose one JSON page lists its products, so that a test can publish any records quickly."""

FIELDS = {"id": "text", "price": "number"}


class ApiShop:
    def __init__(self, workspace, serve_site, settings, name="site", fields=FIELDS):
        self.workspace, self.name, self.settings, self.fields = workspace, name, settings, dict(fields)
        self.table, self.key = "products", "id"
        self.products = [{"id": "a", "price": 10}, {"id": "b", "price": 20}, {"id": "c", "price": 30}]
        self.server = serve_site({"*": lambda request: {"products": self.products}})

    def write_site(self):
        """A type that ends in `[]` is that of a field with `many`."""
        rules = ", ".join(
            f"'{name}': {{json: '\"{name}\"', type: {type_name.removesuffix('[]')}, many: {type_name.endswith('[]')}}}"
            for name, type_name in self.fields.items()
        )
        records = f"records: {{{self.table}: {{each: {{json: products}}, key: {self.key}, fields: {{{rules}}}}}}}"
        self.workspace.write_site(self.server.url + "/", f"robots: ignore\n{records}\n{self.settings}", self.name)

    def crawl(self):
        """Fetch, publish and deliver. Return the run's notes."""
        self.write_site()
        return self.workspace.run_site(self.name, refetch=True, accept=True).notes

    def deliver(self):
        """Run what the sensor requests for a lagging destination. Return the run's notes."""
        self.write_site()
        return self.workspace.run_site(self.name, assets=["changes"]).notes
