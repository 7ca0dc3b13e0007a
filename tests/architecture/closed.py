"""An import-linter contract: the listed modules import none of the project's but each other."""

from importlinter import Contract, ContractCheck, fields, output


class Closed(Contract):
    modules = fields.SetField(subfield=fields.StringField())
    crossings = fields.SetField(subfield=fields.StringField())  # each as "importer -> imported"

    def check(self, graph, verbose):
        own = {module for module in graph.modules if not graph.is_module_squashed(module)}
        listed = {module for pattern in self.modules for module in graph.find_matching_modules(pattern)}
        found = {
            f"{module} -> {imported}"
            for module in listed
            for imported in graph.find_modules_directly_imported_by(module) & own - listed
        }
        problems = [f"{each} leaves the list" for each in found - self.crossings]
        problems += [f"{each} no longer exists" for each in self.crossings - found]
        problems += [f"{each} does not exist" for each in self.modules if not graph.find_matching_modules(each)]
        return ContractCheck(kept=not problems, metadata={"problems": sorted(problems)})

    def render_broken_contract(self, check):
        for problem in check.metadata["problems"]:
            output.print_error(problem)
