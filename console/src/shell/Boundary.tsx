import { Component, type ReactNode } from "react";
import { toSqlError } from "../api/client";
import type { SqlError } from "../api/types";
import { ErrorNote } from "../ui";

/** Shows an exception from its children in their place, so that the rest of the page goes on. */
export class Boundary extends Component<{ children: ReactNode }, { error?: SqlError }> {
  state: { error?: SqlError } = {};

  static getDerivedStateFromError(thrown: unknown) {
    const detail = toSqlError(thrown).message;
    return { error: { message: "this could not be shown", detail, hint: "Reload the page to try again." } };
  }

  render() {
    return this.state.error ? <ErrorNote error={this.state.error} /> : this.props.children;
  }
}
