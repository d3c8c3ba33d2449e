export const DashboardList = () => <h1>Dashboards</h1>;
